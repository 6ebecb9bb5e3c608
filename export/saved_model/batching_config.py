"""The `batching.config` that lies beside a model's versions, for TF Serving's --batching_parameters_file.

It never turns on `pad_variable_length_inputs`. The server pads a tensor with its own first element, so a short
request would gain copies of its first token or word, and get a wrong answer.
"""

from pathlib import Path

from bert_keras.errors import InputError
from bert_keras.system import storage
from bert_keras.system.reporting import log

FILE_NAME = "batching.config"
_QUEUE = "batch_timeout_micros { value: 2000 }\nmax_enqueued_batches { value: 64 }\nnum_batch_threads { value: 2 }\n"
_WHOLE_REQUESTS = "max_batch_size { value: 32 }\n" + _QUEUE
_SPLIT_REQUESTS = (
    "max_batch_size { value: 1024 }\n"
    "enable_large_batch_splitting { value: true }\n"
    "max_execution_batch_size { value: 32 }\n" + _QUEUE
)


def _read(base: Path) -> str | None:
    return (base / FILE_NAME).read_text(errors="replace") if (base / FILE_NAME).is_file() else None


def is_ours(base: Path) -> bool:
    return (_read(base) or "").split() in (_WHOLE_REQUESTS.split(), _SPLIT_REQUESTS.split())


def check(base: Path) -> None:
    """Refuses a file that mentions `pad_variable_length_inputs`. It is off by default, so no file needs to."""
    if "pad_variable_length_inputs" in (_read(base) or ""):
        raise InputError(
            f"{base / FILE_NAME} has pad_variable_length_inputs, with which TF Serving gives wrong answers to "
            "token_ids, words and choices. Delete that line, export again, and restart the server."
        )


def update(base: Path, may_split: bool) -> None:
    """Writes the file, unless the user has edited it.

    The server joins the parts of a split request without comparing their widths, so `may_split` must hold only if
    no output of any version takes its width from the contents of a batch.
    """
    path, found, wanted = base / FILE_NAME, _read(base), _SPLIT_REQUESTS if may_split else _WHOLE_REQUESTS
    if found == wanted:
        return
    if found is not None and not is_ours(base):
        advice = "" if may_split else " Keep enable_large_batch_splitting off in it: it would give wrong answers."
        log.warning("%s was edited, so it is left as it is.%s", path, advice)
        return
    with storage.staged(path) as aside:
        aside.write_text(wanted)
    if found is not None:
        log.warning("Updated %s to suit the versions beside it. Restart the server, so that it reads the file.", path)
    if not may_split:
        log.info("A request may hold 32 examples: an output of a version in %s has no fixed width to split by.", base)
