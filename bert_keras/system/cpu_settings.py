"""Two of TensorFlow's own switches, which make BERT faster on a CPU."""

import os
import platform

# Keeps the memory of freed tensors for the next ones. Otherwise each large tensor is fresh from the operating
# system, which zeroes it page by page: a quarter of BERT-base's time, and half of Tiny's.
POOLING = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_CPU_BFC_MEM_LIMIT_IN_MB": str(2**24)}  # The default is 64 GB.
# TensorFlow leaves oneDNN off without AVX-512, though it does attention's small products twice as fast.
ON_X86 = {"TF_ENABLE_ONEDNN_OPTS": "1"}


def prefer_fast_settings() -> None:
    """A value that the user has set stays. TensorFlow reads each once, so this is best done before its import."""
    for name, value in (POOLING | (ON_X86 if platform.machine() == "x86_64" else {})).items():
        os.environ.setdefault(name, value)
