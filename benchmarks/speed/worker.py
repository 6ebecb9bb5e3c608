"""One contender in a process of its own: worker.py MODULE FUNCTION ARGUMENT...

The function sets the contender up, and returns another that turns a batch into the work to be timed.
Batches arrive as lines of JSON, and each is answered with one.
"""

import importlib
import json
import os
import resource
import sys
import time

replies = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # Libraries print.
prepare = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
for line in sys.stdin:
    work = prepare(json.loads(line))
    started = time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "answer": answer, "peak": peak}, default=lambda a: a.tolist()), file=replies)
