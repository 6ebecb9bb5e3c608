"""Small models for Chinese, side by side: python benchmarks/chinese_models.py DATA SET...

Each is trained for 3 epochs on 400 rows of a set of benchmarks/default_plan, and scored on 500 of its test rows.
benchmarks/small_models.py gives the size and the latency of a model's int8 file.
"""

import logging
import sys
import time
from pathlib import Path

import bert_keras as bk

sys.path.insert(0, str(Path(__file__).with_name("default_plan")))
from cases import MODELS, Case
from data_sets import DATA_SETS

STARTS = {"The multilingual MiniLM": (MODELS["minilm"][1], {})} | {
    f"Base's first {count} blocks": (MODELS["base"][1], {"keep_layers": list(range(1, count + 1))})
    for count in (3, 4, 6)
}

logging.getLogger("bert_keras").setLevel(logging.ERROR)
for name in sys.argv[2:]:
    data_set = DATA_SETS[name]
    train, test = Case("base", name, 400, "clean", seed=0).read(Path(sys.argv[1]))
    for title, (checkpoint, options) in STARTS.items():
        started = time.process_time()
        model = bk.finetune(data_set.task, checkpoint, train, epochs=3, eval_share=0, **options)
        seconds = time.process_time() - started
        print(f"{name}, {title}: {model.evaluate(test[:500])[data_set.metric]:.3f} in {seconds:.0f} CPU-s", flush=True)
