"""A text for a text. BERT learns it under UniLM's mask (Dong et al. 2019), or with a decoder as BART does."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.generation_config import most_new_tokens
from bert_keras.checkpoints.record import Checkpoint, Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import TEXT, Column, names
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base.abilities import PreparesTokenIds, TakesKerasTargets
from bert_keras.tasks.base.features import Arrays
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Featurize, Instances, Tensors, unit_inputs
from bert_keras.tasks.generation.scorer import GenerationScorer
from bert_keras.text import flat, joining, packing, spacing
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, vocabulary_cross_entropy
from bert_keras_runtime.outputs import Outputs

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

_SOURCE = dataclasses.replace(
    TEXT, names=(*TEXT.names, *names("source, src, input, prompt, article, abstract, instruction, 原文"))
)
_TARGETS = names("target, tgt, summary, title, output, completion, response, label, 标题, 標題, 摘要")
_OWN_LINE_BREAKS, _NO_LINE_BREAKS = -1, -2  # In place of the mark, for vocabularies that have none.


class _LanguageModelHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        if head.architecture == "ForCausalLM":
            return head.options | {"continues": True}
        return head.options if head.architecture == "ForConditionalGeneration" else None

    def settings_if_unnamed(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return checkpoint.head.read_generation_settings()

    def settings_of_model(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return {"has_decoder": checkpoint.config.num_decoder_layers > 0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generation(TakesKerasTargets, PreparesTokenIds):
    """A row is the source as the first segment and then the target as the second, and `max_length` holds both.

    With a decoder, the row is the source alone.
    """

    max_length: int = 256
    max_new_tokens: int | None = None  # With the end token. By default a quarter of the row, and at most 64.
    num_beams: int = 1
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    top_k: int | None = None
    top_p: float | None = None
    sampling_seed: int = 0
    continues: bool = False  # Whether the output carries straight on from the text, as before any fine-tuning.
    has_decoder: bool = False
    marks_spaces: bool = False  # Whether the model was taught the marks of `text/spacing.py`.
    # The rest come from a checkpoint's generation config, and `beam_search.Search` describes them.
    min_new_tokens: int = setting(0, Role.FROM_DATA)
    end_token_ids: tuple[int, ...] = setting((), Role.FROM_DATA)  # By default, the separator ends an output.
    first_token_id: int | None = None
    forces_end: bool = setting(False, Role.FROM_DATA)
    early_stopping: str | None = None

    name = "generation"
    columns = (_SOURCE, Column("target", _TARGETS, "text", "label_column", is_target=True))
    main_metric = "rouge_l"
    reads = "positions"
    longest_default_length = 1024
    head_description = _LanguageModelHead(name="masked_lm")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.has_decoder:
            check_range(
                f"With a max_length of {self.max_length}, max_new_tokens", self.new_tokens, 1, self.max_length - 3
            )
        check_range("min_new_tokens", self.min_new_tokens, 0)
        check_choice("early_stopping", self.early_stopping or "never", ("true", "false", "never"))
        check_range("num_beams", self.num_beams, 1, 64)
        check_range("length_penalty", self.length_penalty, 0, 4)
        check_range("no_repeat_ngram_size", self.no_repeat_ngram_size, 0, 64)
        check_range("top_k", 1 if self.top_k is None else self.top_k, 1)
        check_range("top_p", 1 if self.top_p is None else self.top_p, 1e-6, 1)
        if self.num_beams > 1 and (self.top_k or self.top_p):
            raise InputError("top_k and top_p sample, and num_beams searches. Choose one or the other.")
        if self.layer_mix:
            raise InputError("Generation trains the encoder itself, so it does not go with layer_mix. Leave that out.")

    @property
    def new_tokens(self) -> int:
        return most_new_tokens(self.max_new_tokens, self.max_length)

    @property
    def generated_tokens(self) -> int:
        return self.new_tokens * self.num_beams

    @property
    def keeps_end(self) -> bool:
        return self.continues

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(self, continues=False, marks_spaces=True)

    @property
    def _source_room(self) -> int:
        return self.max_length if self.has_decoder else self.max_length - self.new_tokens

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        vocabulary, tokens = tokenizer.vocabulary, tokenizer.split(inputs["text"])
        if vocabulary.row_layout == "bare" or self.continues:
            return self._prompts(vocabulary, tokens) | self._as_targets(vocabulary, tokens)
        return packing.truncate(vocabulary, [tokens], self._source_room) | self._as_targets(vocabulary, tokens)

    def _prompts(self, vocabulary: Vocabulary, tokens: packing.Tokens) -> Tensors:
        """Rows for a model that reads from left to right. With BERT's vocabulary, it expects [CLS] before a text."""
        start_tokens, end_tokens = int(vocabulary.row_layout != "bare"), int(not self.continues)
        kept = tokens.keep(self._source_room - start_tokens - end_tokens)
        if self.keeps_end:
            kept = kept._replace(firsts=tokens.firsts + tokens.counts - kept.counts)
        # The end token closes a source, and stands in for an empty text.
        lengths = tf.maximum(start_tokens + kept.counts + end_tokens, 1)
        ranks = tf.range(tf.maximum(tf.reduce_max(lengths), 1)) - start_tokens
        ids = flat.take(kept.ids, flat.column(kept.firsts) + ranks)
        ids = tf.where(ranks < flat.column(kept.counts), ids, vocabulary.ids[vocabulary.separator])
        return packing.pack(vocabulary, [kept]) | {
            "token_ids": tf.where(ranks < 0, vocabulary.ids[vocabulary.start], ids),
            "segment_ids": tf.zeros_like(ids),
            "padding_mask": flat.integers(ranks + start_tokens < flat.column(lengths)),
        }

    def _as_targets(self, vocabulary: Vocabulary, tokens: packing.Tokens) -> Tensors:
        """For training: each text's tokens, with the end token if that fits, and the mark to go before each, or -1."""
        places, counts = tf.range(self.new_tokens + 1), flat.column(tokens.counts)
        index = flat.column(tokens.firsts) + places
        ids, marks = tf.where(places < counts, flat.take(tokens.ids, index), -1), tf.fill(tf.shape(index), -1)
        if self._has_marks(vocabulary):
            is_spaced = (flat.take(tokens.starts, index) > flat.take(tokens.ends, index - 1)) & flat.take(
                tokens.begins_word, index
            )
            is_unusual = tf.not_equal(is_spaced, spacing.is_usually_spaced(vocabulary, ids)) & (ids >= 0) & (places > 0)
            marks = tf.where(is_unusual, vocabulary.ids[vocabulary.mask], marks)
        ids = tf.where(tf.equal(places, counts), vocabulary.ids[vocabulary.separator], ids)
        line_break = vocabulary.ids[vocabulary.mask] if self._has_marks(vocabulary) else _NO_LINE_BREAKS
        return {
            "as_target": tf.reshape(tf.stack([marks, ids], -1), [-1, 2 * (self.new_tokens + 1)]),
            "line_break": tf.fill(
                tf.shape(tokens.counts), _OWN_LINE_BREAKS if vocabulary.algorithm == "byte_bpe" else line_break
            ),
        }

    def _has_marks(self, vocabulary: Vocabulary) -> bool:
        return self.marks_spaces and vocabulary.algorithm == "wordpiece" and vocabulary.mask != vocabulary.unknown

    def features_of_ids(self, inputs: Tensors, vocabulary: Vocabulary) -> Tensors:
        room = self._source_room
        features = packing.as_features({name: values[:, :room] for name, values in inputs.items()})
        return features | {"truncated": tf.reduce_any(inputs["padding_mask"][:, room:] > 0, 1)}

    def network_class(self) -> type | None:
        from bert_keras.tasks.networks.generation import GenerationNetwork  # It imports TensorFlow.

        return GenerationNetwork

    def head(self, config: BertConfig) -> keras.Layer:
        check_range("For this model, max_new_tokens", self.new_tokens, 1, config.max_length)
        if config.family.pools_last and not (config.family.causal or self.has_decoder):
            raise InputError(
                f"A {config.model_type} row ends in its start token, so it cannot be continued. Choose BERT or GPT-2."
            )
        return modeling.heads.MaskedLanguageHead(config)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        sources = featurize(examples)
        first = [] if self.first_token_id is None else [self.first_token_id]
        for row, ids in enumerate(self._target_ids(examples, featurize, int(sources["line_break"][0]))):
            whole = np.array([*first, *ids], np.int32)
            notes[f"<target was|targets were> cut, to the {self.new_tokens} tokens of max_new_tokens"] += (
                len(whole) > self.new_tokens
            )
            labels = whole[: self.new_tokens]
            inputs = self._with_target(unit_inputs(sources, row), labels)
            yield inputs, {"labels": labels, "is_token": np.ones(len(labels)), "weight": len(labels)}

    def _target_ids(self, examples: Sequence[Example], featurize: Featurize, mark: int) -> Iterator[list[int]]:
        """Only byte-level BPE has tokens for line breaks. Under WordPiece, two marks stand for one."""
        splits = mark != _OWN_LINE_BREAKS and self.marks_spaces
        targets = [
            example["target"].strip().splitlines() or [""] if splits else [example["target"]] for example in examples
        ]
        tokenized = iter(featurize([{"text": line} for lines in targets for line in lines])["as_target"])
        for example, lines in zip(examples, targets, strict=True):
            if len(lines) > 1 and mark == _NO_LINE_BREAKS:
                raise InputError(
                    f"{example.where}: the target has a line break, which this model's vocabulary cannot write. Put "
                    "another sign in its place, or choose a model such as BERT, BART or GPT-2."
                )
            *earlier, last = (ids[ids >= 0].tolist() for ids in itertools.islice(tokenized, len(lines)))
            yield [*(one for ids in earlier for one in [*ids[:-1], mark, mark]), *last]  # Each line ends in [SEP].

    def _with_target(self, source: Arrays, labels: np.ndarray) -> Arrays:
        places = np.arange(len(labels), dtype=np.int32)[None]
        if self.has_decoder:
            return source | {"target_ids": labels[None], "target_mask": np.ones_like(places), "positions": places}
        # Each token is predicted at the one before it, so the last is never an input.
        ones = np.ones_like(labels[1:])
        added = {"token_ids": labels[:-1], "segment_ids": ones, "padding_mask": ones}
        rows = {name: np.append(source[name], values)[None] for name, values in added.items()}
        return rows | {"positions": source["token_ids"].shape[1] - 1 + places}

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["labels"], outputs["logits"], mask=targets["is_token"])

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        losses = vocabulary_cross_entropy(targets["labels"], outputs["logits"]) * targets["is_token"]
        return {"loss": tf.reduce_sum(losses, 1) / tf.maximum(tf.reduce_sum(targets["is_token"], 1), 1.0)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        raise InputError("Generation learns from rows that hold their targets. Use the pipeline's dataset.")

    def spell(self, ids: tf.Tensor, totals: tf.Tensor, end_id: int, vocabulary: Vocabulary) -> Tensors:
        """Returns the answers, from the ids that were written [batch, tokens] and each row's total log-probability."""
        is_end = tf.equal(ids, end_id)
        is_silent = tf.reduce_any(tf.equal(ids[..., None], [end_id, *self._silent_ids(vocabulary)]), -1)
        join = spacing.join if self._has_marks(vocabulary) else joining.join
        return {
            "output": join(vocabulary, _closed_up(tf.where(is_silent, -1, ids))),
            "score": tf.exp(totals / tf.maximum(tf.reduce_sum(tf.cast(ids >= 0, tf.float32), 1), 1.0)),
            "truncated": ~tf.reduce_any(is_end[:, :-1] if self.forces_end else is_end, 1),
        }

    def _silent_ids(self, vocabulary: Vocabulary) -> list[int]:
        """The special tokens, which are no text."""
        mark = {vocabulary.mask} if self._has_marks(vocabulary) else set()
        return sorted(vocabulary.ids[token] for token in set(vocabulary.special_tokens) - mark)

    def search(self, config: BertConfig, vocabulary: Vocabulary) -> Any:
        end_id, *other_end_ids = self.end_token_ids or [vocabulary.ids[vocabulary.separator]]
        is_allowed = np.arange(config.vocab_size) < len(vocabulary.tokens)
        if not (self.continues or config.family.has_decoder):  # Those were pretrained to write special tokens too.
            is_allowed[self._silent_ids(vocabulary)] = False
        is_allowed[end_id] = True
        return modeling.beam_search.Search(
            end_id=end_id,
            other_end_ids=other_end_ids,
            is_allowed=is_allowed.tolist(),
            most_tokens=self.new_tokens,
            fewest_tokens=self.min_new_tokens,
            first_id=self.first_token_id,
            forces_end=self.forces_end,
            beams=self.num_beams,
            length_penalty=self.length_penalty,
            early_stopping=self.early_stopping if self.num_beams > 1 else None,
            no_repeat=self.no_repeat_ngram_size,
            top_k=self.top_k,
            top_p=self.top_p,
        )

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        """The score is the geometric mean of the tokens' probabilities."""
        return outputs

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(layout={"output": "output", "score": "score"})

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return GenerationScorer(self, examples)


def _closed_up(ids: tf.Tensor) -> tf.Tensor:
    """Each row with its -1s at the end."""
    return tf.gather(ids, tf.argsort(flat.integers(ids < 0), stable=True), batch_dims=1)
