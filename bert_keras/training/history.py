"""What a run records of itself, for its model's card."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.system import remote


def name_of(data: Any) -> str:
    if _are_paths(data):
        return ", ".join(map(str, data))
    return str(data) if isinstance(data, str | os.PathLike) else "IN_MEMORY"


def _are_paths(data: Any) -> bool:
    """A list of strings may also be the texts themselves, which must not be recorded."""
    is_list = isinstance(data, list | tuple) and all(isinstance(one, str | os.PathLike) for one in data)
    return is_list and bool(data) and all(remote.is_url(one) or os.path.exists(one) for one in data)  # noqa: PTH110


def command_line(command: str, options: Mapping[str, Any]) -> str:
    """The command that equals a call in Python. What no flag can hold, such as a list of examples, is IN_MEMORY."""
    words = ["bert-keras", command]
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no'}{name}")
        elif name in ("corpus", "train") and _are_paths(value):
            words += [f"--{name}={path}" for path in value]
        elif name in ("labels", "relation_labels", "layers", "student_layers", "keep_layers") and value:
            words.append(f"--{name}={','.join(map(str, value))}")
        elif isinstance(value, Mapping):
            words.append(f"--{name}={','.join(f'{key}={one}' for key, one in value.items())}")
        elif value is not None:
            words.append(f"--{name}={value if isinstance(value, int | float) else name_of(value)}")
    return shlex.join(words)


def origin(start: Checkpoint) -> dict[str, Any]:
    is_on_the_hub = not (remote.is_url(start.source) or Path(start.source).expanduser().exists())
    return {"base_model": start.source, "base_is_on_the_hub": is_on_the_hub} if start.weights else {}
