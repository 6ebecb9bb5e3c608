"""What a run computes on, and what to do where that is not what the user expects."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import loky
import tensorflow as tf

from bert_keras.errors import InputError, check_choice
from bert_keras.system.reporting import log

_SYSTEM = Path("/")
_NVIDIA, _DISPLAY_CONTROLLERS = "0x10de", "0x03"  # A PCI vendor, and a class of devices.


def has_accelerator() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def uses_xla() -> bool:
    """XLA pays on a GPU. BERT_KERAS_XLA overrules that, as for trying a GPU's path on a CPU."""
    chosen = os.environ.get("BERT_KERAS_XLA") or str(int(has_accelerator()))
    check_choice("value of BERT_KERAS_XLA", chosen, ("0", "1"))
    return chosen == "1"


def announce(strategy: tf.distribute.Strategy) -> None:
    gpus, replicas = tf.config.get_visible_devices("GPU"), strategy.num_replicas_in_sync
    names = [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus[:replicas]]
    own = ", ".join(names) or f"the CPU, with {loky.cpu_count()} cores"
    others = f", as part of {replicas} replicas" if replicas > max(len(names), 1) else ""
    log.info("This run computes on %s%s%s.", own, others, ", compiled by XLA" if uses_xla() else "")
    if len(gpus) > replicas:
        log.info("There are %d GPUs. --strategy mirrored uses them all.", len(gpus))
    if not tf.config.list_physical_devices("GPU") and (remedy := _remedy_for_unused_gpu()):
        log.warning("This machine has an NVIDIA GPU that TensorFlow cannot use, so the run will be slow. %s", remedy)


def _remedy_for_unused_gpu() -> str | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # The user has hidden it.
        return None
    under_wsl = _SYSTEM / "usr/lib/wsl/lib/libcuda.so"
    if any(_SYSTEM.glob("dev/nvidia[0-9]*")) or under_wsl.exists():
        return (
            "CUDA's libraries are probably missing. Install them with: pip install 'tensorflow[and-cuda]=="
            f"{tf.__version__}'. If that does not help, --verbose shows TensorFlow's own reason."
        )
    for device in _SYSTEM.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CONTROLLERS):
                return (
                    "Its driver is not loaded, or not passed to this container. On Ubuntu, run: sudo ubuntu-drivers "
                    "install. In Docker, add --gpus all. `nvidia-smi` lists the GPU once that works."
                )
    return None


@contextlib.contextmanager
def explaining_lack_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        if "space left on device" in str(error):  # TensorFlow has the same error for a full disk.
            raise OSError(str(error)) from error
        device = "GPU" if has_accelerator() and not isinstance(error, MemoryError) else "machine"
        raise InputError(f"The {device} has run out of memory. {remedy}") from error
