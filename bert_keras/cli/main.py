"""Finds the command, parses its flags, and turns a user's mistake into one message and exit status 2."""

import contextlib
import faulthandler
import gc
import importlib
import importlib.metadata
import logging
import os
import signal
import sys
import warnings
from types import ModuleType
from typing import NoReturn

from bert_keras.cli import flags, help_text
from bert_keras.errors import InputError, check_choice, quote
from bert_keras.system.reporting import each_warning_once

COMMANDS = (
    "demo",
    "inspect",
    "vocab",
    "prepare",
    "pretrain",
    "finetune",
    "review",
    "suggest",
    "distill",
    "index",
    "evaluate",
    "predict",
    "tokenize",
    "export",
    "serve",
)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    is_verbose = "--verbose" in arguments
    logging.getLogger("bert_keras").propagate = False  # absl gives the root logger a handler that adds a prefix.
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects, which the default scans again and again.
    if not is_verbose:
        _silence_libraries()
    try:
        run(arguments)
        sys.stdout.flush()
        sys.exit(0)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
    except (InputError, OSError) as error:
        if is_verbose:
            raise
        print(
            f"{error}. Check the path, its permissions and the free space." if isinstance(error, OSError) else error,
            file=sys.stderr,
        )
        sys.exit(2)


def run(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return
    if arguments == ["--version"]:
        print("bert-keras", importlib.metadata.version("bert-keras"))
        return
    name, *rest = arguments
    check_choice("command", name, COMMANDS)
    command = _command(name)
    if {"-h", "-help", "--help"} & set(rest[: rest.index("--")] if "--" in rest else rest):
        print(_help(name, command))
        return
    options, texts = flags.parse(rest, (*command.REQUIRED, *command.OPTIONAL, "verbose"))
    options.pop("verbose", None)
    if missing := [f"--{flag}" for flag in command.REQUIRED if flag not in options]:
        raise InputError(f"bert-keras {name} needs {' and '.join(missing)}. For example:\n  {command.EXAMPLE}")
    if getattr(command, "TAKES_TEXTS", False):
        options["texts"] = texts
    elif texts:
        raise InputError(
            f"{quote(texts[0])} follows no flag. Put it after its flag, and quote a glob. For example:\n "
            f" {command.EXAMPLE}"
        )
    with each_warning_once():
        command.run(**options)


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"bert_keras.cli.{name}")


def _overview() -> str:
    commands = "\n".join(f"  {name:10}{_command(name).__doc__}" for name in COMMANDS)
    return (
        f"Usage: bert-keras COMMAND [flags]\n\n{commands}\n\n`bert-keras COMMAND --help` shows its "
        "flags and an example."
    )


def _help(name: str, command: ModuleType) -> str:
    usage = " ".join([name, *(f"--{flag} {flag.upper()}" for flag in command.REQUIRED), "[flags]"])
    described = help_text.of_flags(command.REQUIRED, (*command.OPTIONAL, "verbose"))
    return f"Usage: bert-keras {usage}\n\n{command.__doc__} For example:\n  {command.EXAMPLE}\n\n{described}"


def _silence_libraries() -> None:
    """TensorFlow's C++ writes to both streams whatever its log level, so Python moves to copies of them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    sys.stderr = os.fdopen(os.dup(2), "w", 1, encoding="utf-8", errors="backslashreplace")
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    with contextlib.suppress(ValueError):
        faulthandler.enable(sys.stderr)
    warnings.simplefilter("ignore")
    for library in ("tensorflow", "absl"):
        logging.getLogger(library).addFilter(lambda record: record.levelno > logging.ERROR)
