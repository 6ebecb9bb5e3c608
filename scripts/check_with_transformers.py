"""Checks that transformers loads what we export, for each head, and computes the same.

python scripts/check_with_transformers.py PYTHON_WITH_TRANSFORMERS
"""

import dataclasses
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bert_keras as bk
from bert_keras.checkpoints import formats

TINY = "google/bert_uncased_L-2_H-128_A-2"
RELATIVES = [
    "distilbert/distilbert-base-cased-distilled-squad",
    "albert/albert-base-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
HEADS = {
    "classification": "SequenceClassification",
    "multilabel": "SequenceClassification",
    "regression": "SequenceClassification",
    "tagging": "TokenClassification",
    "question_answering": "QuestionAnswering",
    "multiple_choice": "MultipleChoice",
    "fill_mask": "MaskedLM",
    "next_sentence": "NextSentencePrediction",
}
PAIR = "Ada's café, in 臺北.", "Is it open?"
PEER = f"""
import json, sys, torch, transformers
for folder, head in json.load(sys.stdin):
    model, report = getattr(transformers, "AutoModelFor" + head).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], (folder, report)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*{PAIR}, return_tensors="pt")
    outputs = model.eval()(**{{k: v[None] if head == "MultipleChoice" else v for k, v in inputs.items()}})
    logits = torch.stack(outputs[:2], -1) if head == "QuestionAnswering" else outputs.logits
    print(json.dumps(logits.flatten()[:500].tolist()))
"""

with tempfile.TemporaryDirectory() as name:
    jobs, expected = [], []
    for number, model in enumerate([TINY, *RELATIVES]):
        real, start = formats.read(model), Path(name) / str(number)
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 2}
        config = dataclasses.replace(real.config, **sizes, initializer_range=0.3)
        config = dataclasses.replace(config, embedding_size=config.embedding_size and 8)
        bk.BertPretrainer(bk.BertEncoder(config)).save_pretrained(start, bk.Tokenizer(real.vocabulary))
        for task in HEADS if model == TINY else ("classification", "tagging", "fill_mask"):
            labels = {"labels": ["O", "B-X", "I-X"]} if task in ("classification", "multilabel", "tagging") else {}
            pipeline = bk.Pipeline.create(task, start, **labels)
            jobs.append((str(bk.export.checkpoint(pipeline, f"{start}-{task}")), HEADS[task]))
            expected.append(pipeline.network(pipeline.tokenizer(*PAIR))["logits"].numpy().ravel()[:500])
    shutil.unpack_archive(
        Path(__file__).parents[1] / "tests/fixtures/transformers.tar.xz", theirs := Path(name) / "theirs"
    )
    for folder in sorted(theirs.glob("*-*")):
        head = folder.name.rpartition("-")[2]
        pipeline = bk.load(folder, "fill_mask" if head == "MaskedLM" else None)
        inputs = pipeline.tokenizer(*PAIR)
        inputs |= (
            {"positions": np.indices(inputs["token_ids"].shape, np.int32)[1]}
            if pipeline.task.reads == "positions"
            else {}
        )
        jobs.append((str(bk.export.checkpoint(pipeline, f"{folder}.exported")), head))
        expected.append(pipeline.network(inputs)["logits"].numpy().ravel()[:500])
    printed = subprocess.check_output([sys.argv[1], "-c", PEER], input=json.dumps(jobs), text=True)
for (folder, _), ours, line in zip(jobs, expected, printed.splitlines(), strict=True):
    np.testing.assert_allclose(json.loads(line), ours, atol=1e-4, err_msg=folder)
print(f"transformers agrees on {len(jobs)} exports.")
