"""A .tflite file that takes text describes itself, so the runtime alone can answer from it, and starts sooner."""

from pathlib import Path
from typing import Any


def opened(model: str, options: dict[str, Any], threads: int | None = None) -> Any:
    """The runtime's model where that will do, and otherwise what `load` gives."""
    import bert_keras_runtime
    from bert_keras_runtime import lite_file

    path = Path(model).expanduser()
    if path.suffix == ".tflite" and path.is_file() and not options and _takes_text(lite_file.read_manifest(path)):
        return bert_keras_runtime.load(path, threads)
    from bert_keras import loading

    return loading.load(model, **options)


def _takes_text(manifest: dict[str, Any]) -> bool:
    return manifest.get("task") is None or manifest.get("tflite", {}).get("inputs") == "text"
