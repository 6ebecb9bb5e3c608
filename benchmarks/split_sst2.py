"""Splits SST-2's training file for the early-exit and distillation results: split_sst2.py TRAIN_TSV FOLDER

Its rows are overlapping phrases of the same reviews, so a random split would leak. `held_out.tsv` gets whole
sentences, and no phrase of theirs that has three words or more stays in the files that are used with it.
"""

import random
import sys
from pathlib import Path

header, *lines = Path(sys.argv[1]).read_text().splitlines()
random.Random(0).shuffle(lines)
rows = [line.split("\t") for line in lines]
everything = "\n".join(text for text, _ in rows)
long_rows = (row for row in rows if len(row[0].split()) >= 12 and row[0].endswith(". "))
held_out = [row for row, _ in zip((r for r in long_rows if everything.count(r[0]) == 1), range(800), strict=False)]
seen = "\n".join(text for text, _ in held_out)
rest = [row for row in rows if len(row[0].split()) < 3 or row[0] not in seen]

files = {
    "held_out": held_out,
    "train": rest[:30_000],
    "unlabelled": [[text, ""] for text, _ in rest[30_000:]],
    "sentences": [row for row in rows if len(row[0].split()) >= 15],
    "labelled": rest[:2000],
    "partly_labelled": rest[:2000] + [[text, ""] for text, _ in rest[2000:]],
}
folder = Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
for name, chosen in files.items():
    (folder / f"{name}.tsv").write_text("\n".join([header, *map("\t".join, chosen), ""]))
    print(f"{folder / name}.tsv has {len(chosen):,} rows.")
