"""Peak memory while loading a model, above TensorFlow's own, as a multiple of its weights.

python benchmarks/loading_memory.py MODEL
"""

import resource
import sys

import bert_keras as bk


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


load = bk.load  # Imports TensorFlow.
before = peak_bytes()
weights = 4 * load(sys.argv[1]).network.count_params()
print(f"{weights / 1e6:.0f} MB of weights; peak {(peak_bytes() - before) / weights:.2f} times that")
