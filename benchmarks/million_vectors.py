"""Search among a million vectors, through the graph and exactly: python benchmarks/million_vectors.py DATA OUTPUT

The documents are distinct runs of 12 words from DATA's sotu and wikitext2, as static vectors of all-MiniLM-L6-v2. The
queries are questions from squad_v1.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import bert_keras as bk

data, output = map(Path, sys.argv[1:])
words = " ".join(file.read_text() for file in sorted([*data.glob("sotu/*.txt"), *data.glob("wikitext2/wiki*")])).split()
texts = list(dict.fromkeys(" ".join(words[start : start + 12]) for start in range(0, len(words), 2)))[:1_000_000]
articles = json.loads(next(data.glob("squad_v1/*.json")).read_text())["data"]
queries = [qa["question"] for article in articles for part in article["paragraphs"] for qa in part["qas"]][::100]

started = time.perf_counter()
bk.Index.build(bk.distill("sentence-transformers/all-MiniLM-L6-v2", "static"), texts, output)
print(f"{len(texts):,} documents took {time.perf_counter() - started:.0f} s to index.")
found = {}
for exact in (False, True):
    (index := bk.Index(output, exact=exact)).search(queries[:3])
    started = time.perf_counter()
    found[exact] = [{hit["id"] for hit in index.search(query)["hits"]} for query in queries]
    print(
        f"exact={exact}: {1000 * (time.perf_counter() - started) / len(queries):.1f} ms from one raw query to its hits"
    )
print(
    f"recall@10: {np.mean([len(ours & exact) / 10 for ours, exact in zip(found[False], found[True], strict=True)]):.3f}"
)
