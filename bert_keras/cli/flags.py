"""Parses flags. Those that are also keywords in Python take their types and descriptions from `settings.options`."""

import re
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from bert_keras.errors import InputError, check_choice, quote
from bert_keras.settings import options
from bert_keras.settings.validation import names_of
from bert_keras.system import remote

_CLI_FLAGS: dict[str, tuple[type, str]] = {
    "model": (str, "A hub name, or a model folder or zip in any supported format."),
    "task": (str, "The task's name, such as classification or tagging; for evaluate also pretraining."),
    "output": (str, "Where the result goes."),
    "data": (str, "A data file or folder, in any of the formats that docs/data.md lists."),
    "train": (str, "A labelled training file. It may be repeated, and a text's last label then wins."),
    "labelled": (str, "A file of the rows that are labelled so far. It may be repeated, once for each round."),
    "confirm": (bool, "Go on even if most of a source's documents would be removed or replaced."),
    "count": (int, "How many rows to choose. Default: 100."),
    "threads": (int, "The threads that the model may use. Default: the cores that this process is allowed."),
    "eval": (str, "A labelled file on which each epoch is scored."),
    "verbose": (bool, "Show TensorFlow's own log, and tracebacks."),
    "corpus": (list, "A text file, folder or quoted glob. It may be repeated."),
    "teacher": (str, "The fine-tuned model to learn from."),
    "student": (
        str,
        "The model that learns, or static for token vectors. Default: the teacher, made smaller by other flags.",
    ),
    "config": (str, "An architecture to start from scratch, such as bert_tiny, or a JSON file of one."),
    "size": (int, "The most tokens that the vocabulary may have."),
    "workers": (int, "Processes that tokenize. Default: one for each core."),
    "steps": (int, "Updates in all."),
    "examples": (int, "How many examples of a corpus to score. Default: 1024."),
    "per_label": (bool, "Also give each label's precision, recall and F1."),
    "errors": (str, "A .csv, .xlsx or .jsonl file for the mistakes, the most confident first."),
    "against": (str, "Another model, to compare with on the same rows."),
    "host": (str, "The address to listen on. Default: 127.0.0.1, which only this machine can reach."),
    "port": (int, "The port to listen on. Default: 8501."),
    "format": (
        str,
        "saved_model, tflite, mediapipe, bert_keras, huggingface, tf1, kerashub or word2vec.",
    ),
    "trim_vocabulary": (list, "Keep only the tokens that this file, folder or glob needs. It may be repeated."),
    "inputs": (str, "For TFLite: text or ids."),
    "fixed_length": (int, "For TFLite: static inputs and outputs, and this many tokens in a row."),
    "max_bytes": (int, "For TFLite with --inputs text --fixed_length N: the size of a text. Default: 16 N."),
}
FLAGS = _CLI_FLAGS | {
    name: typing.get_args(hint)
    for kind in filter(typing.is_typeddict, vars(options).values())
    for name, hint in typing.get_type_hints(kind, include_extras=True).items()
    if typing.get_origin(hint) is typing.Annotated
}
_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    list: flags.DEFINE_multi_string,
}
_REPEATED = ("corpus", "trim_vocabulary", "where", "train", "labelled")
_FILTER_OPERATORS = {"=": "$in", "!=": "$nin", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
SEARCHING = ("reranker", "exact", "keyword_weight", "where")
READING = names_of(options.ReadOptions)
TASK_SETTINGS = names_of(options.HubOptions, options.CasingOption, options.TaskOptions)


def parse(arguments: Sequence[str], names: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the other arguments."""
    values = flags.FlagValues()
    for name in names:
        kind, description = FLAGS[name]
        _DEFINERS.get(list if name in _REPEATED else kind, flags.DEFINE_string)(
            name, None, description, flag_values=values
        )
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
    for name in names:
        if values[name].present > 1 and name not in _REPEATED:
            raise InputError(f"--{name} is given {values[name].present} times, and takes one value. Keep one.")
    given = {name: _CONVERTERS.get(name, lambda v: v)(values[name].value) for name in names if values[name].present}
    return given, [*rest, *arguments[end + 1 :]]


def _respell(argument: str) -> str:
    """absl knows max_length and nolowercase; people also write max-length and no-lowercase."""
    if not (match := re.fullmatch(r"--([a-z][\w-]*)(=.*)?", argument, re.DOTALL)):
        return argument
    name = match[1].replace("-", "_")
    return f"--{name if name in FLAGS else re.sub('^no_', 'no', name)}{match[2] or ''}"


def _labels(value: str) -> list[str]:
    is_file = len(value) < 250 and ("," not in value or Path(value).is_file())
    return _lines(value) if is_file else [label.strip() for label in value.split(",") if label.strip()]


def _lines(path: str) -> list[str]:
    from bert_keras.data.text_files import TextFile

    return [line.strip() for line in TextFile(remote.fetched(path)).lines() if line.strip()]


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
        raise InputError(f"The layers are {quote(value)}. Give numbers separated by commas, as in 2,4,6.") from None


def _filter(conditions: list[str]) -> dict[str, Any]:
    """A column that is given twice with = may have either value."""
    where: dict[str, Any] = {}
    for condition in conditions:
        if not (match := re.fullmatch(r"(.+?)(>=|<=|!=|[<>=])(.*)", condition, re.DOTALL)):
            raise InputError(f"--where is {quote(condition)}. Give a column and its value, as in team=billing.")
        column, sign, value = match.groups()
        operators, name = where.setdefault(column, {}), _FILTER_OPERATORS[sign]
        operators[name] = [*operators.get(name, ()), value] if name in ("$in", "$nin") else value
    return where


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "data": lambda path: "/dev/stdin" if path == "-" else path,
    "train": lambda paths: paths[0] if len(paths) == 1 else paths,
    "keep_layers": _layers,
    "where": _filter,
    "returns": lambda names: [name.strip() for name in names.split(",")],
    "labels": _labels,
    "relation_labels": _labels,
    "add_tokens": _lines,
    "class_weights": _class_weights,
    "layers": _layers,
    "student_layers": _layers,
}
