"""ROUGE of an abstract's first sentence as its title: python benchmarks/title_baseline.py csl/ts_test.tsv"""

import re
import sys
from pathlib import Path

import numpy as np

from bert_keras.tasks.generation.scorer import rouge

rows = [line.split("\t") for line in Path(sys.argv[1]).read_text("utf-8").splitlines()]
scores = [rouge(title, re.split(r"[。！？；!?;]|\.(?!\d)", abstract)[0]) for _, abstract, title in rows]
print({name: round(float(np.mean([one[name] for one in scores])), 4) for name in scores[0]})
