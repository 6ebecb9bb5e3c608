"""A SavedModel under load: memory over calls from 8 threads, and the cost of a 10 MB request.

python benchmarks/serving_load.py VERSION_FOLDER
"""

import concurrent.futures
import resource
import sys
import time

import tensorflow as tf
import tensorflow_text  # noqa: F401

model = tf.saved_model.load(sys.argv[1])
serve = model.signatures["serving_default"]


def ask(text):
    return serve(**dict.fromkeys(serve.structured_input_signature[1], tf.constant([text])))


def peak():
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"


with concurrent.futures.ThreadPoolExecutor(8) as pool:
    for round_number in range(1, 6):
        for _ in pool.map(lambda number: len(ask(f"Request {number} is here. " * (number % 20))), range(1000)):
            pass
        print(f"After {round_number},000 calls: {peak()}")
started = time.perf_counter()
truncated = ask("Ada moved to Paris. " * 500_000)["truncated"].numpy()[0]
print(f"A 10 MB text: {time.perf_counter() - started:.2f} s, truncated {truncated}, {peak()}")
