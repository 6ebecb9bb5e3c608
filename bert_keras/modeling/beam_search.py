"""Chooses a sequence token by token, in the graph: greedily, by sampling, or by beam search."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_NEVER = -1e9
_DRAW_STEPS = 2**24


class Sequences(NamedTuple):
    ids: tf.Tensor  # [batch, beams, most_tokens], with -1 after the last
    totals: tf.Tensor  # [batch, beams], their log probabilities


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """A sequence is ranked by its log probability, over its length to the power of `length_penalty`."""

    end_id: int
    is_allowed: Sequence[bool]  # By token id.
    most_tokens: int
    beams: int = 1
    length_penalty: float = 1.0
    no_repeat: int = 0  # The size of the n-grams that may occur only once in a sequence.
    top_k: int | None = None
    top_p: float | None = None
    other_end_ids: Sequence[int] = ()  # These tokens count as `end_id`.
    fewest_tokens: int = 0  # The end token may come only after this many tokens.
    first_id: int | None = None  # The token that every sequence begins with.
    forces_end: bool = False  # Whether the last token that fits is the end token.
    # With None, the search goes on while any beam could still win. transformers gives up sooner: with "true", once as
    # many sequences have ended as there are beams, and otherwise once no beam seems likely to beat the worst of those.
    early_stopping: str | None = None

    def run(self, model: Any, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the best ids [batch, most_tokens], with any end token, and their log probability.

        `model` is a `Continuation`. A row's draws depend on its own string in `seeds`, and on nothing else.
        """
        batch = tf.shape(model.first_logits)[0]
        blank = tf.fill([batch, self.beams, self.most_tokens], -1)
        alive = Sequences(blank, tf.tile([[0.0] + [_NEVER] * (self.beams - 1)], [batch, 1]))
        kept = self.beams if self.early_stopping else 1
        best = Sequences(blank[:, :kept], tf.fill([batch, kept], _NEVER))
        first = self._advance(
            tf.tile(model.first_logits[:, None], [1, self.beams, 1]), tf.constant(0), alive, best, seeds
        )

        def is_unfinished(number: tf.Tensor, chosen: tuple[Any, ...], _: Any) -> tf.Tensor:
            alive, best = chosen[:2]
            # A total only falls, so this is the best rank that a beam could still reach.
            reachable = tf.reduce_max(alive.totals, 1) / self.most_tokens**self.length_penalty
            may_win = (reachable > self._ranks(best)[:, 0]) & (tf.reduce_max(alive.totals, 1) > _NEVER / 2)
            return (number < self.most_tokens) & tf.reduce_any(may_win)

        def step(number: tf.Tensor, chosen: tuple[Any, ...], cache: Any) -> tuple[Any, ...]:
            alive, best, ids, parents = chosen
            logits, cache = model.step(ids, parents, number - 1, cache)
            return number + 1, self._advance(logits, number, alive, best, seeds), cache

        cache, cache_shapes = model.empty_cache(self.beams)
        shapes = tf.TensorShape([]), tf.nest.map_structure(lambda values: values.shape, first), cache_shapes
        _, (_, best, *_), _ = tf.while_loop(
            is_unfinished, step, (tf.constant(1), first, cache), shapes, parallel_iterations=1
        )
        return best.ids[:, 0], best.totals[:, 0]

    def _advance(
        self, logits: tf.Tensor, number: tf.Tensor, alive: Sequences, best: Sequences, seeds: tf.Tensor
    ) -> tuple[Sequences, Sequences, tf.Tensor, tf.Tensor]:
        """Adds one token, and returns the beams, the best finished sequences, and each beam's new token and parent."""
        size = len(self.is_allowed)
        logs = tf.ensure_shape(tf.nn.log_softmax(logits), [None, self.beams, size])
        logs = self._under_rules(logs, alive.ids, number)
        is_here, is_last = tf.equal(tf.range(self.most_tokens), number), tf.equal(number + 1, self.most_tokens)

        if self.beams == 1:
            ids = self._pick(logs[:, 0], tf.strings.join([seeds, tf.strings.as_string(number)], " "))[:, None]
            grown = Sequences(
                tf.where(is_here, ids[..., None], alive.ids), alive.totals + tf.gather(logs[:, 0], ids, batch_dims=1)
            )
            ends = tf.equal(ids, self.end_id) | is_last
            finished, parents = grown._replace(totals=tf.where(ends, grown.totals, _NEVER)), tf.zeros_like(ids)
            grown = grown._replace(totals=tf.where(ends, _NEVER, grown.totals))
        else:
            totals = alive.totals[..., None] + logs
            others = tf.where(tf.equal(tf.range(size), self.end_id), _NEVER, totals)
            kept, index = tf.math.top_k(tf.reshape(others, [-1, self.beams * size]), self.beams)
            ids, parents = index % size, index // size
            grown = Sequences(tf.where(is_here, ids[..., None], tf.gather(alive.ids, parents, batch_dims=1)), kept)
            ending = totals[..., self.end_id]
            if self.early_stopping:  # A sequence may end only if that is among the step's best choices.
                least = tf.math.top_k(tf.concat([ending, kept], 1), self.beams).values[:, -1:]
                ending = tf.where(ending >= least, ending, _NEVER)
            finished = Sequences(
                tf.concat([tf.where(is_here, self.end_id, alive.ids), grown.ids], 1),
                tf.concat([ending, tf.where(is_last, kept, _NEVER)], 1),
            )
        rivals = Sequences(*(tf.concat(both, 1) for both in zip(best, finished, strict=True)))
        winners = tf.math.top_k(self._ranks(rivals), best.totals.shape[1]).indices
        best = Sequences(*(tf.gather(values, winners, batch_dims=1) for values in rivals))
        if self.early_stopping:
            grown = grown._replace(totals=tf.where(self._gives_up(grown, best, number), _NEVER, grown.totals))
        return grown, best, ids, parents

    def _gives_up(self, alive: Sequences, best: Sequences, number: tf.Tensor) -> tf.Tensor:
        """Returns whether each row stops searching [batch, 1], by transformers' rule for `early_stopping`."""
        worst = self._ranks(best)[:, -1:]
        if self.early_stopping == "true":
            return worst > _NEVER / 2
        length = self.most_tokens if self.early_stopping == "never" else number + 1
        return alive.totals[:, :1] / tf.cast(length, tf.float32) ** self.length_penalty <= worst

    def _under_rules(self, logs: tf.Tensor, ids: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """Returns the next token's log probabilities [batch, beams, vocabulary], with forbidden tokens ruled out."""
        tokens, is_allowed = np.arange(len(self.is_allowed)), np.array(self.is_allowed)
        if self.other_end_ids:
            ends = tf.gather(logs, [self.end_id, *self.other_end_ids], axis=2)
            logs = tf.where(tokens == self.end_id, tf.reduce_max(ends, 2, keepdims=True), logs)
            is_allowed[list(self.other_end_ids)] = False
        if not is_allowed.all():
            logs += np.where(is_allowed, 0, _NEVER).astype(np.float32)
        if 0 < self.no_repeat <= self.most_tokens:
            logs = self._without_repeats(logs, ids, number)
        if self.fewest_tokens:
            logs = tf.where((number < self.fewest_tokens) & (tokens == self.end_id), _NEVER, logs)
        forced = {0: self.first_id, self.most_tokens - 1: self.end_id if self.forces_end else None}
        for place, token in forced.items():
            if token is not None:
                logs = tf.where(tf.equal(number, place), np.where(tokens == token, 0, _NEVER).astype(np.float32), logs)
        return logs

    def _ranks(self, sequences: Sequences) -> tf.Tensor:
        lengths = tf.maximum(tf.reduce_sum(tf.cast(sequences.ids >= 0, tf.float32), -1), 1.0)
        return tf.where(sequences.totals > _NEVER / 2, sequences.totals / lengths**self.length_penalty, _NEVER)

    def _pick(self, logs: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        """[batch, vocabulary] -> [batch]"""
        if self.top_k is None and self.top_p is None:
            return tf.argmax(logs, 1, tf.int32)
        logs, ids = tf.math.top_k(logs, min(self.top_k or logs.shape[1], logs.shape[1]))
        shares = tf.nn.softmax(logs)
        # The nucleus is the fewest likeliest tokens that reach top_p together.
        shares = tf.where(tf.cumsum(shares, 1, exclusive=True) < (self.top_p or 2.0), shares, 0.0)
        so_far = tf.cumsum(shares, 1)
        draws = tf.cast(tf.strings.to_hash_bucket_fast(seeds, _DRAW_STEPS), tf.float32) / _DRAW_STEPS
        places = tf.reduce_sum(tf.cast(so_far < draws[:, None] * so_far[:, -1:], tf.int32), 1)
        return tf.gather(ids, places, batch_dims=1)

    def _without_repeats(self, logs: tf.Tensor, ids: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """Forbids each token that would repeat an n-gram of `no_repeat` tokens."""
        places, before = self.most_tokens - self.no_repeat + 1, self.no_repeat - 1
        followers = ids[..., before:]
        is_repeat = followers >= 0
        for offset in range(before):
            recent = tf.gather(ids, tf.maximum(number - before + offset, 0), axis=2)
            is_repeat &= tf.equal(ids[..., offset : offset + places], recent[..., None])
        beams = tf.reshape(tf.range(tf.size(ids) // self.most_tokens) * logs.shape[-1], [-1, self.beams, 1])
        counts = tf.math.unsorted_segment_sum(
            tf.cast(is_repeat, tf.float32), beams + tf.maximum(followers, 0), tf.size(logs)
        )
        return tf.where(tf.reshape(counts, tf.shape(logs)) > 0, _NEVER, logs)
