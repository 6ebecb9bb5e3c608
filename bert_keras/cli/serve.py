"""Answer over HTTP, with a page to try the model on. A key may be set in BERT_KERAS_API_KEY."""

import os
from typing import Any

from bert_keras.cli import flags, lite_files
from bert_keras.errors import InputError, check_range
from bert_keras.settings.validation import take

EXAMPLE = "bert-keras serve --model runs/mine"
REQUIRED = ("model",)
OPTIONAL = ("host", "port", "threads", "task", "quantize", *flags.SEARCHING, *flags.TASK_SETTINGS)


def run(model: str, threads: int | None = None, **options: Any) -> None:
    import loky

    from bert_keras_runtime.server import listening

    address = take(options, ("host", "port"))
    if options.get("task") == "pretraining":
        raise InputError("A model cannot serve the task pretraining, which is for evaluate. Choose another.")
    check_range("threads", 1 if threads is None else threads, 1)
    # TensorFlow counts the host's cores, whatever a container's quota is. It has not been imported yet.
    if threads or "TF_NUM_INTRAOP_THREADS" not in os.environ:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads or loky.cpu_count())
    listening.serve(model, lambda name: lite_files.opened(name, dict(options), threads), **address)
