"""Adds the scores of SetFit and of transformers' Trainer, each with its own defaults. It needs their environment.

python benchmarks/default_plan/peers.py DATA RESULTS.jsonl SET ROWS CONDITION
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import setfit
import transformers
from cases import Case, add_result
from datasets import Dataset


def with_setfit(checkpoint: str, train: Dataset, texts: list[str], folder: str) -> np.ndarray:
    model = setfit.SetFitModel.from_pretrained(checkpoint)
    setfit.Trainer(model, setfit.TrainingArguments(output_dir=folder, report_to="none"), train).train()
    return np.asarray(model.predict(texts))


def with_trainer(checkpoint: str, train: Dataset, texts: list[str], folder: str) -> np.ndarray:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    labels = len(set(train["label"]))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=labels)

    def tokenized(rows: Dataset) -> Dataset:
        return rows.map(lambda row: tokenizer(row["text"], truncation=True, max_length=128))

    arguments = transformers.TrainingArguments(folder, report_to="none")
    trainer = transformers.Trainer(model, arguments, train_dataset=tokenized(train), processing_class=tokenizer)
    trainer.train()
    return trainer.predict(tokenized(Dataset.from_dict({"text": texts}))).predictions.argmax(1)


def main() -> None:
    data, results, name, rows, condition = sys.argv[1:]
    case = Case("minilm", name, int(rows), condition, seed=0)
    train, test = case.read(Path(data))
    labels = sorted({row["label"] for row in train})
    numbered = Dataset.from_list([row | {"label": labels.index(row["label"])} for row in train])
    for method, predict in {"trainer": with_trainer, "setfit": with_setfit}.items():
        started = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            answers = predict(case.checkpoint, numbered, [row["text"] for row in test], folder)
        score = np.mean([labels[answer] == row["label"] for answer, row in zip(answers, test, strict=True)])
        add_result(Path(results), case, method, float(score), time.process_time() - started)


main()
