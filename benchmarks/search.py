"""Keywords beside vectors, mined negatives, and large indexes: python benchmarks/search.py DATA OUTPUT ROW [SIZE]

keywords: nDCG@10 on Cranfield and on DRCD, by vectors alone (weight 0), keywords alone (1) and the default (None).
others: the same on four collections that did not shape the default.
faq: how often a paraphrase finds its question first, in FAQs that have one question for each of some Banking77 intents.
mining: Tiny on the questions of SQuAD dev's first articles, with and without mined negatives, searching other articles.
scale: an index of SIZE distinct runs of 12 words, as static vectors of all-MiniLM-L6-v2, and SQuAD's questions.
"""

import csv
import json
import logging
import random
import sys
import time
from pathlib import Path

import numpy as np

import bert_keras as bk
from bert_keras.tasks.base import ranking

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = (0, 1, None)
data, output = map(Path, sys.argv[1:3])


def articles(name):
    return json.loads(next(data.glob(f"{name}/*.json")).read_text())["data"]


def keywords():
    bk.Index.build(bk.load(MINILM), data / "cranfield", output / "cranfield")
    parts = [part for article in articles("drcd") for part in article["paragraphs"]][:300]
    embedder = bk.load("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    chinese = bk.Index.build(embedder, [part["context"] for part in parts], output / "drcd")
    for weight in WEIGHTS:
        cranfield = bk.Index(output / "cranfield", keyword_weight=weight).evaluate(data / "cranfield")
        answers = chinese.search([part["qas"][0]["question"] for part in parts], keyword_weight=weight)
        runs = [{hit["id"]: hit["score"] for hit in answer["hits"]} for answer in answers]
        drcd = ranking.scores(runs, [{str(number): 1} for number in range(1, 301)])
        print(f"Weight {weight}: Cranfield {cranfield['ndcg_at_10']:.4f}, DRCD {drcd['ndcg_at_10']:.4f}", flush=True)


def others():
    def passages(name, count):
        parts = [part for article in articles(name) for part in article["paragraphs"]][:count]
        return [(part["qas"][0]["question"], part["context"]) for part in parts]

    def rows(name, encoding="utf-8"):
        return [line.split("\t") for line in (data / name).read_text(encoding).splitlines()]

    chinese = bk.load("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    collections = {
        "SQuAD's passages": (bk.load(MINILM), passages("squad_v1", 200)),
        "STS-B's close pairs": (
            bk.load(MINILM),
            [row[5:7] for row in rows("stsb/sts-train.csv") if float(row[4]) >= 4][:500],
        ),
        "CMRC's passages": (chinese, passages("cmrc2018", 100)),
        "LCQMC's paraphrases": (chinese, [row[:2] for row in rows("lcqmc/dev.tsv") if row[2] == "1"][:500]),
    }
    for number, (name, (embedder, pairs)) in enumerate(collections.items()):
        index, scores = bk.Index.build(embedder, list({text: 0 for _, text in pairs}), output / f"other_{number}"), {}
        for weight in WEIGHTS:
            answers = index.search([query for query, _ in pairs], keyword_weight=weight)
            runs = [{hit["text"]: hit["score"] for hit in answer["hits"]} for answer in answers]
            scores[weight] = round(ranking.scores(runs, [{text.strip(): 1} for _, text in pairs])["ndcg_at_10"], 3)
        print(name, scores, flush=True)


def faq():
    by_intent, embedder, draw = {"train": {}, "test": {}}, bk.load(MINILM), random.Random(0)
    for name, texts in by_intent.items():
        with (data / f"banking77/{name}.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                texts.setdefault(row["category"], []).append(row["text"])
    for size, trials in ((15, 6), (77, 2)):
        are_right = {weight: [] for weight in WEIGHTS}
        for trial in range(trials):
            intents = draw.sample(sorted(by_intent["train"]), size)
            documents = [{"id": intent, "text": draw.choice(by_intent["train"][intent])} for intent in intents]
            index = bk.Index.build(embedder, documents, output / f"faq_{size}_{trial}")
            asked = [(text, intent) for intent in intents for text in draw.sample(by_intent["test"][intent], 8)]
            for weight, results in are_right.items():
                answers = index.search([text for text, _ in asked], top_k=1, keyword_weight=weight)
                results += [one["hits"][0]["id"] == intent for one, (_, intent) in zip(answers, asked, strict=True)]
        print(f"{size} questions, by weight:", {weight: f"{np.mean(one):.3f}" for weight, one in are_right.items()})


def mining():
    def pairs(own):
        parts = [part for article in own for part in article["paragraphs"]]
        return [{"text": qa["question"], "text_pair": part["context"]} for part in parts for qa in part["qas"][:2]]

    train, test = pairs(articles("squad_v1")[:24]), pairs(articles("squad_v1")[-8:])
    for seed in range(3):
        for negatives in (None, 2):
            options = {"epochs": 2, "learning_rate": 3e-4, "seed": seed, "mine_negatives": negatives}
            model = bk.finetune("embedding", "google/bert_uncased_L-2_H-128_A-2", train, **options)
            score = model.evaluate(test)["ndcg_at_10"]
            print(f"Seed {seed}, {len(train):,} pairs, {negatives or 0} mined: nDCG@10 {score:.4f}", flush=True)


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def scale():
    files = sorted([*data.glob("sotu/*.txt"), *data.glob("wikitext2/wiki*")])
    words = " ".join(file.read_text() for file in files).split()
    runs = dict.fromkeys(" ".join(words[start : start + 12]) for start in range(0, len(words), 2))
    texts = list(runs)[: int(sys.argv[4])]
    parts = [part for article in articles("squad_v1") for part in article["paragraphs"]]
    queries = [qa["question"] for part in parts for qa in part["qas"]][::100]
    if not output.exists():
        seconds, _ = timed(lambda: bk.Index.build(bk.distill(MINILM, "static"), texts, output))
        print(f"{len(texts):,} documents took {seconds:.0f} s to index.", flush=True)

    index, exact = bk.Index(output), bk.Index(output, exact=True)
    print(f"The first query, which loads the index, takes {timed(lambda: index.search('a'))[0]:.1f} s.")
    for weight in (0, None):
        wanted = exact.search(queries, keyword_weight=weight)
        results = [timed(lambda query=query, w=weight: index.search(query, keyword_weight=w)) for query in queries]
        ids = [[{hit["id"] for hit in answer["hits"]} for answer in side] for side in (wanted, [a for _, a in results])]
        recall = np.mean([len(ours & theirs) / 10 for ours, theirs in zip(*ids, strict=True)])
        print(f"Weight {weight}: {1000 * np.mean([s for s, _ in results]):.1f} ms a query, recall@10 {recall:.3f}")
    index.add([{"id": "first", "text": "The first change traces the embedder."}])
    new = [{"id": f"new{number}", "text": f"A new text, number {number}."} for number in range(10)]
    print(f"Adding ten documents takes {1000 * timed(lambda: index.add(new))[0]:.0f} ms,", end=" ")
    print(f"the next query {1000 * timed(lambda: index.search('a'))[0]:.0f} ms,", end=" ")
    print(f"and removing them {1000 * timed(lambda: index.remove(one['id'] for one in new))[0]:.0f} ms.")


logging.getLogger("bert_keras").setLevel(logging.ERROR)
{row.__name__: row for row in (keywords, others, faq, mining, scale)}[sys.argv[3]]()
