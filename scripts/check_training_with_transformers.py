"""Fine-tunes a classifier here and in transformers, from one start on the same batches, and compares every loss.

python scripts/check_training_with_transformers.py PYTHON_WITH_TRANSFORMERS MRPC_TRAIN_FILE
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bert_keras as bk

TINY = "google/bert_uncased_L-2_H-128_A-2"
RATE, STEPS, WARMUP_STEPS = 3e-4, 100, 10
PEER = f"""
import json, sys, torch, transformers
model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).train()
spared = {{name: name.endswith("bias") or "LayerNorm" in name for name, _ in model.named_parameters()}}
groups = [
    {{"params": [w for name, w in model.named_parameters() if spared[name] == is_spared], "weight_decay": decay}}
    for is_spared, decay in ((True, 0.0), (False, 0.01))
]
optimizer = torch.optim.AdamW(groups, {RATE}, eps=1e-6)
share = lambda step: min((step + 1) / {WARMUP_STEPS}, ({STEPS} - step) / {STEPS - WARMUP_STEPS})
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
for batch in json.load(sys.stdin):
    loss = model(**{{name: torch.tensor(values) for name, values in batch.items()}}).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step(), schedule.step(), optimizer.zero_grad()
    print(loss.item())
"""
THEIR_NAMES = {"token_ids": "input_ids", "segment_ids": "token_type_ids", "padding_mask": "attention_mask"}

python, data = sys.argv[1:]
with tempfile.TemporaryDirectory() as name:
    start = bk.export.checkpoint(bk.Pipeline.create("classification", TINY, labels=["0", "1"]), Path(name) / "start")
    # The two cannot draw the same dropout masks.
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    (start / "config.json").write_text(json.dumps(json.loads((start / "config.json").read_text()) | no_dropout))
    pipeline = bk.load(start)
    pipeline.network.compile(optimizer=bk.create_optimizer(RATE, STEPS, warmup=WARMUP_STEPS / STEPS))
    ours, batches = [], []
    for inputs, targets in itertools.islice(pipeline.dataset(data).as_numpy_iterator(), STEPS):
        pipeline.network.reset_metrics()
        ours.append(float(pipeline.network.train_on_batch(inputs, targets, return_dict=True)["loss"]))
        batch = {theirs: inputs[field].tolist() for field, theirs in THEIR_NAMES.items()}
        batches.append(batch | {"labels": targets["label"].tolist()})
    printed = subprocess.check_output([python, "-c", PEER, start], input=json.dumps(batches), text=True)
theirs = np.array(printed.split(), float)
np.testing.assert_allclose(ours, theirs, atol=1e-3)
print(
    f"Over {len(ours)} steps, from {ours[0]:.3f} to {ours[-1]:.3f}, losses agree within {abs(theirs - ours).max():.1g}."
)
