"""Asks TensorFlow to keep the memory of freed tensors for the next ones.

By default each large tensor is fresh from the operating system, which zeroes it page by page. That takes a
quarter of BERT-base's time on a CPU, and half of Tiny's.
"""

import os

POOLING = "TF_CPU_ALLOCATOR_USE_BFC"


def pool_memory() -> None:
    """TensorFlow reads these when it runs its first op. A value that the user has set stays."""
    os.environ.setdefault(POOLING, "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))  # Or the pool would end at 64 GB.
