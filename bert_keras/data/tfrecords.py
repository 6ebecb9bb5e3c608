"""The TFRecords of Google's create_pretraining_data.py, read by their number."""

import array
import bisect
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bert_keras.errors import InputError, listing, reading
from bert_keras.system.deferred import tf

FEATURES = (
    *("input_ids", "input_mask", "segment_ids"),
    *("masked_lm_positions", "masked_lm_ids", "masked_lm_weights", "next_sentence_labels"),
)
_HEADER, _FOOTER = 12, 4  # A record's length with its checksum, and the checksum of its content.


def recognizes(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**16)
    return start[3:8] == bytes(5) and b"input_ids" in start


class Records:
    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self._firsts, self._offsets = files, [0], array.array("q")
        for path in files:
            offset, size = 0, path.stat().st_size
            with path.open("rb") as file:
                while offset + _HEADER <= size:
                    self._offsets.append(file.seek(offset))
                    offset += _HEADER + struct.unpack("<Q", file.read(8))[0] + _FOOTER
            if offset != size:
                raise InputError(f"{path} is cut off, or is not a TFRecord file as the others are. Copy it again.")
            self._firsts.append(len(self._offsets))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, number: int) -> dict[str, np.ndarray]:
        path = self._files[bisect.bisect_right(self._firsts, number) - 1]
        with reading(path), path.open("rb", buffering=0) as file:
            file.seek(self._offsets[number])
            stored = tf.train.Example.FromString(
                file.read(struct.unpack("<Q4x", file.read(_HEADER))[0])
            ).features.feature
        if missing := [name for name in FEATURES if name not in stored]:
            raise InputError(
                f"{path}: a record lacks {listing(missing)}. Expected those of create_pretraining_data.py."
            )
        return {
            name: np.array(stored[name].float_list.value, np.float32) if name.endswith("weights")
            else np.array(stored[name].int64_list.value, np.int32)
            for name in FEATURES
        }  # fmt: skip
