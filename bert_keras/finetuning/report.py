"""The closing report, by which a user decides whether to ship: the score, the baselines, and what is weak and why."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.finetuning import unknown_characters
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.settings import Request
from bert_keras.finetuning.training import Trained
from bert_keras.inference.evaluation import Evaluation
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import counted, log, with_count
from bert_keras.tasks.base.scorer import Baseline
from bert_keras.tasks.classification import Classification

_LEAST_GAIN, _POOR = 0.03, 0.7
_MOST_CHARACTERS, _CHARACTERS_A_TEXT = 400_000, 1000  # For TF-IDF, which must take a moment beside the training.
_SCORED_TRAINING_ROWS = 200
Split = tuple[Sequence[Example], Sequence[Example]]  # Rows to learn from, and rows to score on.


class Evidence(NamedTuple):
    """A score on rows that the scored model has not learned from."""

    evaluation: Evaluation
    subject: str  # Whose score it is, as in "The model's".
    method: str  # It completes "The model's accuracy is 0.9, ...".
    splits: Sequence[Split]  # On which a baseline is scored in the same way.


def close(
    pipeline: Pipeline,
    data: LabelledData,
    request: Request,
    trained: Trained,
    evidence: Evidence | None,
    others: Sequence[Baseline] = (),
) -> None:
    """Without evidence, a model that fails even on its training data is still told from the others."""
    labelled = data.labelled(data.examples)
    if not labelled or (evidence is None and request.has_recipe):
        return
    evaluation = evidence.evaluation if evidence else pipeline.score(_sample(labelled))
    trivial = evaluation.scorer.trivial_baseline(labelled)
    if trivial is None:
        return
    baselines, of_words = [trivial, *others], None
    if evidence is None:
        rows = counted(len(evaluation.scorer.examples), "row", "rows")
        log.info("On %s that it was trained on, the model's %s is %.3f.", rows, *evaluation.main)
        log.info("It will score lower on new texts. To learn by how much, pass --eval FILE with rows that are new.")
    else:
        caveat = f" But {data.caveat}." if data.caveat else ""
        log.info("%s %s, %s.%s", evidence.subject, evaluation.headline(), evidence.method, caveat)
        if isinstance(data.task, Classification) and not request.has_recipe:
            of_words = _tf_idf(data.task, evidence.splits)
    shown = [f"{one.description} scores {one.score:.3f}" for one in (*baselines, of_words) if one]
    log.info("For comparison, %s.", ", and ".join([", ".join(shown[:-1]), shown[-1]] if shown[1:] else shown))
    if evidence and (table := evaluation.table()):
        log.info("%s", table)

    _, score = evaluation.main
    lowest, highest = evaluation.interval().values() if evidence else (score, score)
    is_ahead = lowest > trivial.score and score >= trivial.score + _LEAST_GAIN
    flaw = _flaw_of_the_inputs(pipeline, labelled, trained)
    if not (score == 1 or is_ahead or evaluation.scorer.is_above_chance()):
        cause = flaw or _other_cause(pipeline, labelled, request, trained, is_ahead=score > trivial.score + 0.1)
        verdict = f"it is not clearly better than {trivial.description}"
        log.warning("The model has not learned, as far as these rows show: %s. %s", verdict, cause)
    elif flaw and score < _POOR:
        log.warning("The score is low. %s", flaw)
    elif of_words and of_words.score > highest:
        log.warning("TF-IDF does better than this model. A larger one, or one for the texts' language, should beat it.")


def _sample(examples: Sequence[Example]) -> Sequence[Example]:
    return examples[:: math.ceil(len(examples) / _SCORED_TRAINING_ROWS)]


def _tf_idf(task: Classification, splits: Sequence[Split]) -> Baseline | None:
    """Scores a linear classifier on runs of characters, which needs no word segmenter for Chinese."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # Here, since no other task should wait for it.
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def texts(examples: Sequence[Example]) -> list[str]:
        return [task.schema.whole_text(example)[:_CHARACTERS_A_TEXT] for example in examples]

    def labels(examples: Sequence[Example]) -> list[int]:
        return [task.targets(example)["label"] for example in examples]

    are_right, description = [], "TF-IDF"
    for training, scored in splits:
        sample = training[:: max(math.ceil(sum(map(len, texts(training))) / _MOST_CHARACTERS), 1)]
        if len(set(labels(sample))) < 2 or not "".join(texts(sample)).strip():
            return None
        words = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
        with warnings.catch_warnings(action="ignore"):
            model = make_pipeline(words, LinearSVC(random_state=0, tol=0.01)).fit(texts(sample), labels(sample))
        are_right += list(model.predict(texts(scored)) == labels(scored))
        description = "TF-IDF" if len(sample) == len(training) else f"TF-IDF from {len(sample):,} rows"
    return Baseline(description, float(np.mean(are_right)))


def _flaw_of_the_inputs(pipeline: Pipeline, examples: Sequence[Example], trained: Trained) -> str:
    """Names what has kept the model from seeing many of its examples as they are, if anything has."""
    unknown = unknown_characters.share(pipeline.tokenizer, examples)
    if unknown > 0.1:
        return f"{unknown:.0%} of the tokens are unknown to its vocabulary. Choose a model for the texts' language."
    for note, count in trained.notes.most_common(1):
        if count > len(examples) / 5:
            return f"The likely cause is that {with_count(count, note)}."
    return ""


def _other_cause(
    pipeline: Pipeline, examples: Sequence[Example], request: Request, trained: Trained, is_ahead: bool
) -> str:
    if is_ahead:
        return "So few rows leave the score uncertain. Add more, or pass --eval."
    if pipeline.score(_sample(examples)).main[1] > 0.8:
        return (
            "It fits its training rows, and that does not carry over. Check that the labels follow from the texts, "
            "with `bert-keras inspect`, or add more rows."
        )
    if "epochs" in request.given and trained.steps < 300:
        updates = counted(trained.steps, "update", "updates")
        return f"It had only {updates}. Leave out --epochs, --learning_rate and --recipe, and the run plans its own."
    return (
        "It does not fit its training rows either. Check the columns with `bert-keras inspect`, and then try a "
        "lower --learning_rate or a larger model."
    )
