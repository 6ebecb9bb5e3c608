"""The figures of embedders: python benchmarks/embeddings.py DATA ROW

DATA has the folders banking77, stsb, cranfield, sst2 and squad_v1. ROW is static, "static data", pairs, or
"pairs_speed PYTHON", with a Python that has sentence-transformers.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import bert_keras as bk

DATA, MINILM, TINY = Path(sys.argv[1]), "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
PEER = f"""
import json, sys, time, torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
model = SentenceTransformer("{TINY}").train()
model.max_seq_length, loss = 128, MultipleNegativesRankingLoss(model)
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
batches = [[model.preprocess(list(side)) for side in zip(*batch)] for batch in json.load(sys.stdin)]
for step, batch in enumerate(batches):
    started = time.perf_counter() if step <= 2 else started
    loss(batch, None).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(64 * (len(batches) - 2) / (time.perf_counter() - started))
"""


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def static():
    columns, sts = {"text_column": 6, "pair_column": 7, "label_column": 5}, next((DATA / "stsb").glob("*dev*"))
    texts = [line.split("\t")[0] for line in (DATA / "sst2/train.tsv").read_text().splitlines()[1:]]
    teacher, student = bk.load(MINILM), bk.distill(MINILM, "static")
    print("From the teacher alone:", student.evaluate(sts, **columns), student.evaluate(DATA / "cranfield"))
    sentences = [line.split("\t")[5] for line in sts.read_text().splitlines()]
    for name, model in (("teacher", teacher), ("student", student)):
        print(
            name, len(sentences) / min(timed(lambda m=model: m.embed(sentences))[1] for _ in range(3)), "texts a second"
        )
    if "data" in sys.argv:
        trained = bk.distill(MINILM, "static", texts[:20_000], epochs=2, batch_size=128)
        print("With SST-2's phrases:", trained.evaluate(sts, **columns))


def squad_pairs(articles):
    articles = json.loads(next((DATA / "squad_v1").glob("*.json")).read_text())["data"][articles]
    return [(qa["question"], p["context"]) for a in articles for p in a["paragraphs"] for qa in p["qas"]]


def pairs():
    train, test = squad_pairs(slice(40)), squad_pairs(slice(40, None))
    print("Before:", bk.load(TINY, max_length=128).evaluate(test))
    print("After:", bk.finetune("embedding", TINY, train, epochs=2, batch_size=64, learning_rate=3e-4).evaluate(test))


def pairs_speed():
    rows = list({context: (question, context) for question, context in squad_pairs(slice(None))}.values())[: 24 * 64]
    model = bk.Pipeline.create("embedding", TINY)
    batches = model.dataset(rows, batch_size=64)
    model.network.compile(bk.create_optimizer(3e-4))
    model.network.fit(batches.take(2), verbose=0)
    given = json.dumps([rows[start : start + 64] for start in range(0, len(rows), 64)])
    for _ in range(5):  # In turns, so that a slow spell of the machine hits both.
        ours = len(rows) / timed(lambda: model.network.fit(batches, verbose=0))[1]
        theirs = float(subprocess.check_output([sys.argv[3], "-c", PEER], input=given, text=True))
        print(f"Pairs a second: {ours:.0f}, against {theirs:.0f} in sentence-transformers: {ours / theirs:.2f}x")


{row.__name__: row for row in (static, pairs, pairs_speed)}[sys.argv[2]]()
