"""Linear models of frozen vectors. They take a moment to fit, so cross-validation can choose among them."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

_SHRINKAGES = (0.1, 0.3, 1, 3, 10, 30)  # What is added to each variance of the vectors, in units of their mean.
_COSINES_AT_ONCE = 2**23
_NEVER = -1e4  # The logit of a label that no row has.


class Rows(NamedTuple):
    vectors: np.ndarray  # [rows, width]
    targets: np.ndarray  # [rows, labels], with 1 where the row has the label
    weights: np.ndarray  # [rows]

    def where(self, is_chosen: np.ndarray) -> "Rows":
        return Rows(self.vectors[is_chosen], self.targets[is_chosen], self.weights[is_chosen])

    def followed_by(self, others: "Rows") -> "Rows":
        return Rows(*(np.concatenate(both, dtype=np.float32) for both in zip(self, others, strict=True)))

    @property
    def counts(self) -> np.ndarray:
        """[labels]: the weight of each label's rows."""
        return self.weights @ self.targets

    def reweighted(self, label_weights: np.ndarray) -> "Rows":
        """Multiplies each row's weight by that of its label, and keeps the sum of the weights."""
        weights = self.weights * (self.targets @ label_weights)
        return self._replace(weights=weights * self.weights.sum() / max(weights.sum(), 1e-9))


class Head(NamedTuple):
    kernel: np.ndarray  # [width, labels]
    bias: np.ndarray  # [labels]

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel + self.bias


def discriminants(rows: Rows) -> list[Head]:
    """Linear discriminant analysis for rows of one label each, at several degrees of shrinkage.

    A text gets the label whose mean is nearest by cosine, once the directions in which a label's own rows vary are
    scaled down. The mean of few rows is too long by chance, and the cosine keeps that from counting against its label.
    """
    is_present = rows.counts > 0
    means = _label_means(rows.vectors, rows.targets * rows.weights[:, None])
    center = means[is_present].mean(0)
    variances, axes = _principal_axes(rows.vectors - rows.targets @ means, rows.weights)
    on_axes, heads = (means - center) @ axes, []
    for shrinkage in _SHRINKAGES:
        whitened = on_axes / (variances + shrinkage) * (1 + shrinkage)
        lengths = np.sqrt((whitened * on_axes).sum(1)) + 1e-9
        kernel = axes @ whitened.T * is_present * (lengths[is_present].mean() / lengths)
        heads.append(Head(kernel, np.where(is_present, -center @ kernel, _NEVER)))
    return heads


def discriminants_of_each_label(rows: Rows) -> list[Head]:
    """The same for rows with any number of labels. Each label's rows are set against all the others."""
    with_label = _label_means(rows.vectors, rows.targets * rows.weights[:, None])
    without_label = _label_means(rows.vectors, (1 - rows.targets) * rows.weights[:, None])
    variances, axes = _principal_axes(rows.vectors - rows.vectors.mean(0), rows.weights)
    on_axes, heads = (with_label - without_label) @ axes, []
    for shrinkage in _SHRINKAGES:
        kernel = axes @ (on_axes / (variances + shrinkage) * (1 + shrinkage)).T
        kernel *= rows.counts / (rows.counts + 5)  # The direction of a label with few rows is mostly chance.
        heads.append(Head(kernel, -rows.vectors.mean(0) @ kernel))
    return heads


def _label_means(vectors: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    return memberships.T @ vectors / np.maximum(memberships.sum(0), 1e-9)[:, None]


def _principal_axes(deviations: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the variances along the axes, with a mean of 1, and the axes [width, width], scaled to match."""
    variances, axes = np.linalg.eigh((deviations.T * weights) @ deviations / weights.sum())
    unit = max(variances.mean(), 1e-4)
    return variances.clip(0) / unit, axes / np.sqrt(unit)


def logistic(rows: Rows, are_exclusive: bool, freedom: float | np.ndarray, start: Head | None = None) -> Head:
    """Logistic regression, with a penalty on the distance from `start`, or else from zero.

    `freedom` is scikit-learn's C for vectors of length 1, and may differ by label. scikit-learn itself can neither do
    that nor start from a trained head.
    """
    center = rows.vectors.mean(0)
    length = np.linalg.norm(rows.vectors - center, axis=1).mean() or 1.0
    inputs = np.column_stack([(rows.vectors - center) / length, np.ones(len(rows.vectors))]).astype(np.float32)
    shape, reach = (inputs.shape[1], rows.targets.shape[1]), np.sqrt(freedom, dtype=np.float32)
    start = start or Head(np.zeros((len(center), shape[1]), np.float32), np.zeros(shape[1], np.float32))
    first_logits, weights = start.logits(rows.vectors), rows.weights[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(shape).astype(np.float32)
        logits = first_logits + inputs @ (change * reach)
        if are_exclusive:
            logs = scipy.special.log_softmax(logits, axis=1)
            losses, probabilities = -rows.targets * logs, np.exp(logs)
        else:
            losses, probabilities = np.logaddexp(0, logits) - rows.targets * logits, scipy.special.expit(logits)
        gradient = inputs.T @ (weights * (probabilities - rows.targets)) * reach + change
        return float((weights * losses).sum() + (change**2).sum() / 2), gradient.ravel().astype(float)

    options = {"maxiter": 100, "ftol": 1e-4, "maxcor": 5}
    found = scipy.optimize.minimize(
        loss_and_gradient, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options
    )
    change = (found.x.reshape(shape) * reach).astype(np.float32)
    kernel = change[:-1] / length
    return Head(start.kernel + kernel, start.bias + change[-1] - center @ kernel)


def directions(vectors: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Returns vectors of length 1. A model with no embedder's training has all its own in one narrow cone."""
    centered = vectors - center
    return centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-9)


def nearest(queries: np.ndarray, others: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines and the places [queries, count] of the directions among `others` that are nearest."""
    count, cosines, places = min(count, len(others)), [], []
    for part in np.array_split(queries, len(queries) * len(others) // _COSINES_AT_ONCE + 1):
        products = part @ others.T
        best = products.argmax(1)[:, None] if count == 1 else np.argpartition(products, -count)[:, -count:].copy()
        cosines.append(np.take_along_axis(products, best, 1))
        places.append(best)
    return np.concatenate(cosines), np.concatenate(places)
