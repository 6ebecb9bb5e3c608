"""The runtime on an emulated Arm core, against the same files here. Nothing is timed."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, ROOT, assert_close, unavailable

import bert_keras as bk
import bert_keras_runtime

pytestmark = pytest.mark.slow
# LiteRT picks its kernels by what /proc/cpuinfo and the core say. Only the second core has the dot product.
CORES = {"cortex-a53": ("0xd03", "fp asimd"), "cortex-a76": ("0xd0b", "fp asimd atomics fphp asimdhp asimdrdm asimddp")}
ANSWER = """
import json, platform, sys, bert_keras_runtime
answers = {path: bert_keras_runtime.load(path, 1).predict(inputs) for path, inputs in json.load(sys.stdin).items()}
print(json.dumps([platform.machine(), answers]))
"""


@pytest.fixture(scope="module")
def arm():
    """A folder with conda-forge's Python for aarch64 and the runtime's wheels. It is kept between runs."""
    missing = [name for name in ("qemu-aarch64-static", "micromamba") if not shutil.which(name)]
    if missing or platform.machine() != "x86_64":
        unavailable(f"this needs x86-64, and {missing} on PATH")
    folder = Path(sys.prefix, "aarch64")
    if not (folder / "site/loky").exists():
        create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "--platform", "linux-aarch64"]
        subprocess.run([*create, "python=3.11", "sysroot_linux-aarch64>=2.28", "libstdcxx"], check=True)
        tags = [f"--platform=manylinux{tag}_aarch64" for tag in ("_2_27", "_2_28", "2014")]
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder / "site", "--only-binary=:all:"]
        wheels = ["ai-edge-litert>=2.4,<3", "numpy", "ml_dtypes<0.7", "flatbuffers", "zlib-ng", "loky"]
        subprocess.run([*install, "--python-version=3.11", *tags, *wheels], check=True)
    return folder


@pytest.fixture(scope="module")
def cases(files, theirs, tmp_path_factory):
    """Each decoder comes from a release's files. Each tokenizer is exported anew, in float32 and in int8."""
    folder = tmp_path_factory.mktemp("arm")
    found = {str(one["path"]): one["inputs"] for name, one in files.items() if name != "ids"}  # It needs raw text.
    texts = [row["text"] for row in EXAMPLES["classification"]] + ["Ada é 臺北 😀"]
    exported = {
        "ernie-SequenceClassification": "int8",  # WordPiece
        "xlm-roberta-SequenceClassification": "int8",  # SentencePiece
        "deberta-TokenClassification": "none",
        "modernbert-MaskedLM": "int8",  # Byte-level BPE
    }
    for name, quantize in exported.items():
        model = bk.load(theirs / name, "embedding") if "Masked" in name else bk.load(theirs / name)
        found[str(bk.export.tflite(model, folder / f"{name}.tflite", quantize=quantize))] = texts
    return found


@pytest.mark.parametrize("core", CORES)
def test_arm_gives_the_answers_that_x86_gives(arm, cases, core):
    (part, features), sysroot = CORES[core], arm / "aarch64-conda-linux-gnu/sysroot"
    described = {
        "processor": 0,
        "Features": features,
        "CPU implementer": "0x41",
        "CPU architecture": 8,
        "CPU part": part,
    }
    (sysroot / "proc").mkdir(exist_ok=True)
    (sysroot / "proc/cpuinfo").write_text("".join(f"{name}\t: {value}\n" for name, value in described.items()))
    command = ["qemu-aarch64-static", "-cpu", core, "-L", sysroot, arm / "bin/python", "-c", ANSWER]
    paths = {"PYTHONPATH": f"{arm / 'site'}:{ROOT / 'runtime'}", "QEMU_SET_ENV": f"LD_LIBRARY_PATH={arm / 'lib'}"}
    result = subprocess.run(command, input=json.dumps(cases), env=os.environ | paths, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    machine, answers = json.loads(result.stdout)
    assert machine == "aarch64"
    for path, inputs in cases.items():
        assert_close(answers[path], bert_keras_runtime.load(path).predict(inputs), 5e-3)
