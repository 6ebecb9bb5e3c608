"""Every flag, defined once. A command names the ones that it takes."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from bert_keras.errors import InputError, check_choice, quote

_TEXT, _INTEGER, _NUMBER, _SWITCH = (flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float, flags.DEFINE_bool)
FLAGS: dict[str, tuple[Callable[..., Any], str]] = {
    "model": (_TEXT, "A hub name, or a model folder or zip in any supported format."),
    "task": (
        _TEXT,
        "classification, multilabel, regression, multiple_choice, tagging, question_answering, "
        "embedding, fill_mask or next_sentence; for evaluate also pretraining.",
    ),
    "output": (_TEXT, "Where the result goes."),
    "data": (_TEXT, "A data file: CSV, TSV, xlsx, JSON, JSON Lines, CoNLL, SQuAD, or a text a line."),
    "train": (_TEXT, "The labelled training file."),
    "eval": (_TEXT, "A labelled file on which each epoch is scored."),
    "lowercase": (_SWITCH, "Lower-case text and strip accents, or with --nolowercase keep both."),
    "verbose": (_SWITCH, "Show TensorFlow's own log, and tracebacks."),
    # Reading
    "text_column": (_TEXT, "The text's column: a name, or a position from 1."),
    "pair_column": (_TEXT, "The second text's column."),
    "label_column": (_TEXT, "The label's column; for multilabel, also several columns of 0 and 1, as in a,b,c."),
    "encoding": (_TEXT, "The file's encoding, such as gb18030 or big5, where it cannot be told."),
    "separator": (_TEXT, "A table's separator: one character, or tab."),
    "corpus": (flags.DEFINE_multi_string, "A text file, folder or quoted glob. It may be repeated."),
    "layout": (_TEXT, "What parts documents: blank_lines, file, line or wikitext. Default: auto."),
    # Training
    "recipe": (_TEXT, "A recipe from official_configs/recipes.json. Flags overrule it."),
    "learning_rate": (_NUMBER, "The peak rate."),
    "batch_size": (_INTEGER, "Examples an update, over all devices. Default: 32."),
    "accumulation_steps": (_INTEGER, "Run each batch in this many parts, to save memory."),
    "warmup": (_NUMBER, "The share of steps over which the rate rises. Default: 0.1."),
    "weight_decay": (_NUMBER, "Default: 0.01."),
    "bias_correction": (_SWITCH, "--nobias_correction gives Google's form of Adam."),
    "seed": (_INTEGER, "Default: 0."),
    "precision": (_TEXT, "float32, float16 or bfloat16."),
    "strategy": (_TEXT, "default, mirrored or multi_worker (from TF_CONFIG). TPUs are not supported."),
    "checkpoint_every": (_INTEGER, "Steps between checkpoints. Default: 1000."),
    "profile": (_SWITCH, "Record five steps for TensorBoard's profiler."),
    "epochs": (_NUMBER, "Default: 3."),
    "best_epoch": (_SWITCH, "--nobest_epoch keeps the last epoch, not the best on --eval."),
    # Compression
    "early_exit": (_SWITCH, "Add a classifier after each block. For a fine-tuned model, --train needs no labels."),
    "accuracy_budget": (_NUMBER, "The accuracy that early exit may lose on --eval. Default: 0.005."),
    "teacher": (_TEXT, "The fine-tuned model to learn from."),
    "student": (_TEXT, "The model that learns. Default: the teacher, cut down by --student_layers."),
    "student_layers": (_TEXT, "The student's blocks to keep, from 1, as in --student_layers 2,4,6."),
    "temperature": (_NUMBER, "How much the teacher's probabilities are softened. Default: 2."),
    "label_weight": (_NUMBER, "A label's share in its example's target, beside the teacher's. Default: 0.5."),
    # Pretraining
    "config": (_TEXT, "An architecture to start from scratch, such as bert_tiny, or a JSON file of one."),
    "vocab": (_TEXT, "A vocab.txt, which sets the config's vocabulary size."),
    "size": (_INTEGER, "The most tokens that the vocabulary may have."),
    "steps": (_INTEGER, "Updates in all."),
    "mask_rate": (_NUMBER, "Default: 0.15."),
    "whole_words": (_SWITCH, "Mask whole words. Chinese needs the [chinese] extra."),
    "sentence_task": (_TEXT, "next (BERT), order (ALBERT) or none (RoBERTa)."),
    "long_length": (_INTEGER, "The length of the second phase. Default: 512."),
    "long_share": (_NUMBER, "The share of steps in the second phase. Default: 0."),
    "held_out": (_NUMBER, "The share of documents held out. Default: 0.02."),
    "examples": (_INTEGER, "How many examples of a corpus to score. Default: 1024."),
    # Settings of tasks
    "max_length": (_INTEGER, "Tokens in one row of the encoder."),
    "labels": (_TEXT, "The labels in id order: with commas between, or a file of one a line."),
    "class_weights": (_TEXT, "balanced, or as in spam=3,ham=1."),
    "threshold": (_NUMBER, "The score from which a label is chosen, among several. Default: 0.5."),
    "pairs": (_SWITCH, "Make the default signature take two texts."),
    "windows": (_SWITCH, "Read a long text whole, and pool over its windows."),
    "max_windows": (_INTEGER, "The cap on windows a text. Default: enough for 10,240 tokens."),
    "exit_threshold": (_NUMBER, "The normalized entropy at which a text exits early: 0 (never) to 1 (at once)."),
    "layer_mix": (_SWITCH, "Freeze the encoder, and learn a mix of its layers."),
    "crf": (_SWITCH, "Tag with a conditional random field."),
    "by_character": (_SWITCH, "Tag raw text by character. Default: as in the training data."),
    "max_entities": (_INTEGER, "The cap on entities a text. Default: 2048."),
    "stride": (_INTEGER, "Tokens between the windows of a context. Default: 128."),
    "max_question_length": (_INTEGER, "In tokens. Default: 64."),
    "max_answer_length": (_INTEGER, "In tokens. Default: 30."),
    "n_best": (_INTEGER, "Candidate answers to give. Default: 5."),
    "no_answer_threshold": (_NUMBER, "Give no answer where no_answer_margin is above this."),
    "pooling": (_TEXT, "cls, mean or max."),
    "layers": (_TEXT, "The layers to pool, as in --layers=-2,-1. 0 is the embeddings."),
    "normalize": (_SWITCH, "Scale embeddings to length 1."),
    "top_k": (_INTEGER, "Tokens to give for each mask. Default: 5."),
    "max_masks": (_INTEGER, "The cap on masks a text. Default: 32."),
    # Results
    "per_label": (_SWITCH, "Also give each label's precision, recall and F1."),
    "format": (_TEXT, "saved_model, tflite, mediapipe, huggingface, tf1 or kerashub."),
    "quantize": (_TEXT, "For TFLite: none, int8 or float16."),
    "inputs": (_TEXT, "For TFLite: text or ids."),
    "fixed_length": (_INTEGER, "For TFLite: static inputs and outputs, and this many tokens a row."),
    "max_bytes": (_INTEGER, "For TFLite with --inputs text --fixed_length N: the size of a text. Default: 16 N."),
}


def _between(first: str, last: str) -> tuple[str, ...]:
    names = list(FLAGS)
    return tuple(names[names.index(first) : names.index(last) + 1])


READING = _between("text_column", "separator")
TRAINING = _between("recipe", "profile")
TASK_SETTINGS = ("lowercase", *_between("max_length", "max_masks"))


def parse(arguments: Sequence[str], names: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the other arguments."""
    values = flags.FlagValues()
    for name in names:
        define, description = FLAGS[name]
        define(name, None, description, flag_values=values)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        rest = values(["bert-keras", *map(_respell, arguments[:end])])[1:]
    except flags.UnrecognizedFlagError as error:
        if not re.fullmatch(r"[A-Za-z][\w-]*", error.flagname):
            raise InputError(
                f"{quote(error.flagvalue)} begins as a flag does. If it is a text, put -- before it, after all flags."
            ) from None
        check_choice("flag", f"--{error.flagname}", [f"--{name}" for name in names])
        raise
    except flags.Error as error:
        raise InputError(f"{str(error).capitalize()}. See --help for what the flag takes.") from None
    given = {name: values[name].value for name in names if values[name].present}
    return {name: _CONVERTERS.get(name, lambda v: v)(value) for name, value in given.items()}, [
        *rest,
        *arguments[end + 1 :],
    ]


def take(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Removes these flags from `options`, and returns those that were given."""
    return {name: options.pop(name) for name in names if name in options}


def _respell(argument: str) -> str:
    """absl knows max_length and nolowercase; people also write max-length and no-lowercase."""
    if not (match := re.fullmatch(r"--([a-z][\w-]*)(=.*)?", argument, re.DOTALL)):
        return argument
    name = match[1].replace("-", "_")
    return f"--{name if name in FLAGS else re.sub('^no_', 'no', name)}{match[2] or ''}"


def _labels(value: str) -> list[str]:
    from bert_keras.data.text_files import TextFile

    is_file = len(value) < 250 and ("," not in value or Path(value).is_file())
    return [
        label.strip() for label in (TextFile(Path(value)).lines() if is_file else value.split(",")) if label.strip()
    ]


def _class_weights(value: str) -> str | dict[str, float]:
    try:
        pairs = (entry.rpartition("=") for entry in value.split(","))
        return value if value == "balanced" else {label: float(weight) for label, _, weight in pairs}
    except ValueError:
        raise InputError(f"--class_weights is {quote(value)}. Use balanced, or as in spam=3,ham=1.") from None


def _layers(value: str) -> list[int]:
    try:
        return [int(layer) for layer in value.split(",")]
    except ValueError:
        raise InputError(f"The layers are {quote(value)}. Give numbers with commas between, as in 2,4,6.") from None


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "data": lambda path: "/dev/stdin" if path == "-" else path,
    "labels": _labels,
    "class_weights": _class_weights,
    "layers": _layers,
    "student_layers": _layers,
}
