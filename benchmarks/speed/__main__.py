"""bert-keras beside transformers, ONNX Runtime, OpenVINO, KerasHub and tokenizers, on the same text and threads.

python benchmarks/speed DATA [ROW...]
DATA has the folders sst2 (train.tsv, dev.tsv), squad_v1 (a .json) and sotu (.txt files).
"""

import argparse
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import http_load
import numpy as np
from comparison import HERE, Arena, show

import bert_keras as bk

MODELS = {"Base": "google-bert/bert-base-uncased", "Tiny": "google/bert_uncased_L-2_H-128_A-2"}
MODELS["MiniLM"] = "sentence-transformers/all-MiniLM-L6-v2"
OURS, TORCH, ONNX, VINO, HUB = "bert-keras", "transformers", "ONNX Runtime", "OpenVINO", "KerasHub"
TOLERANCES = {TORCH: 1e-4, ONNX: 1e-4, VINO: 1e-4, HUB: 0.02}  # KerasHub has the other GELU.


def sst2(split):
    return [line.split("\t") for line in (options.data / f"sst2/{split}.tsv").read_text().splitlines()[1:]]


def dev_batches(size, count=None):
    texts = [text for text, _ in sst2("dev")]
    return batches_of(texts, size)[:count]


def batches_of(items, size):
    return [items[start : start + size] for start in range(0, len(items) - size + 1, size)]


def passages(size):
    words = " ".join(file.read_text() for file in sorted((options.data / "sotu").glob("*.txt"))).split()
    return list(map(" ".join, batches_of(words, size)))


def classifier(size):
    return arena.make(size, "with_bert_keras.make_model", MODELS[size], "classification")


def export(name, model, quantize="none", *settings):
    return arena.make(name, "with_bert_keras.make_export", model, quantize, *settings)


def onnx(precision, size="Base"):
    arena.make(f"{size}/onnx", "with_onnx.make_export", classifier(size), arena.folder / "transformers_4")
    return "with_onnx.classify", classifier(size), precision


def serve():
    base = classifier("Base")
    sides = {OURS: ("with_bert_keras.classify", export("Base/serving", base / "model"))}
    sides |= {TORCH: ("with_transformers.classify", base), ONNX: onnx("float32"), HUB: ("with_kerashub.classify", base)}
    sides[VINO] = "with_openvino.classify", base
    with arena.contenders(sides) as race:
        show("SavedModel, one text", race(dev_batches(1, 100), (OURS, TORCH, ONNX, VINO)), 1, TOLERANCES)
        show("SavedModel, 32 texts a call", race(dev_batches(32, 3 * options.rounds)), 32, TOLERANCES)


def predict():
    base, texts = classifier("Base"), [text for text, _ in sst2("dev")]
    sides = {OURS: ("with_bert_keras.predict", export("Base/serving", base / "model"))}
    sides |= {
        TORCH: ("with_transformers.classify", base),
        ONNX: onnx("float32"),
        VINO: ("with_openvino.classify", base),
    }
    with arena.contenders(sides) as race:
        results = race([texts] * options.rounds)
    show("predict on the whole file; the peers' input is sorted by length", results, len(texts), TOLERANCES)
    with arena.contenders({OURS: ("with_bert_keras.multiply",), TORCH: ("with_transformers.multiply",)}) as race:
        peak = max(2 * 2048**3 / np.median(result.seconds) for result in race([[]] * 20).values())
    # Only the products that we really compute: 11 whole blocks, and the last one's projections and [CLS] row.
    lengths = np.array([len(t["ids"]) + 2 for t in bk.Tokenizer.from_pretrained(base / "model").tokenize(texts)])
    flops = 2 * np.sum(768**2 * ((11 * 12 + 3) * lengths + 9) + 11 * 2 * 768 * lengths**2)
    rate = flops / np.median(results[OURS].seconds)
    print(f"  We reach {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the matmul peak of {peak / 1e9:.0f}.")


def reduced():
    model = classifier("Base") / "model"
    sides = {"float32": ("with_bert_keras.classify", export("Base/serving", model))}
    sides |= {
        name: ("with_bert_keras.classify", export(f"Base/serving-{name}", model, name)) for name in ("int8", "bfloat16")
    }
    with arena.contenders(sides | {f"{ONNX} int8": onnx("int8")}) as race:
        for size, count in ((1, 100), (32, 3 * options.rounds)):
            results = race(dev_batches(size, count))
            show(f"SavedModel in int8, {size} a call", {"int8": results["int8"]} | results, size)
            show(
                f"SavedModel in bfloat16, {size} a call",
                {name: results[name] for name in ("bfloat16", "float32")},
                size,
            )


def mixed():
    short, long = dev_batches(31, 2 * options.rounds), passages(600)
    with arena.contenders({OURS: ("with_bert_keras.classify", classifier("Base") / "model", 512)}) as race:
        together = race([[*texts, one] for texts, one in zip(short, long, strict=False)])[OURS].seconds
        apart = race(short)[OURS].seconds + race([[one] for one in long[: len(short)]])[OURS].seconds
    print(f"\n31 short texts and one of 512 tokens take {np.median(together / apart):.2f}x the time of the two apart.")


def generate():
    name, texts = "distilbert/distilgpt2", [" ".join(passage.split()[:16]) for passage in passages(100)]
    sides = {OURS: ("with_bert_keras.generate", name, 32), TORCH: ("with_transformers.generate", name, 32)}
    with arena.contenders(sides) as race:
        for size in (1, 8):
            results = race(batches_of(texts, size)[: 3 * options.rounds])
            show(f"Greedy decoding with distilgpt2, {size} a call, in tokens", results, 32 * size)
            print(f"  The texts are the same: {results[OURS].answers == results[TORCH].answers}")


def summarize():
    name, texts = "facebook/bart-large-cnn", passages(200)[:3]
    for beams in (1, 4):
        sides = {OURS: ("with_bert_keras.summarize", name, beams), TORCH: ("with_transformers.summarize", name, beams)}
        with arena.contenders(sides) as race:
            results = race(batches_of(texts, 1))
            show(f"Summaries by bart-large-cnn, with {beams} beams", results, 1)
            print(f"  The texts are the same: {results[OURS].answers == results[TORCH].answers}")


def long_texts():
    name = "answerdotai/ModernBERT-base"
    for length, count in ((1024, 2 * options.rounds), (8192, 1)):
        with arena.contenders(
            {OURS: ("with_bert_keras.embed", name, length), TORCH: ("with_transformers.embed", name, length)}
        ) as race:
            show(
                f"ModernBERT-base, {length:,} tokens",
                race([[text] for text in passages(length)[:count]]),
                length,
                {TORCH: 1e-3},
            )


def qa():
    folder = arena.make("QA", "with_bert_keras.make_model", MODELS["Base"], "question_answering")
    articles = json.loads(next((options.data / "squad_v1").glob("*.json")).read_text())["data"]
    pairs = [
        {"question": parts[0]["qas"][0]["question"], "context": " ".join(p["context"] for p in parts)[:2400]}
        for parts in (article["paragraphs"] for article in articles)
    ]
    sides = {OURS: ("with_bert_keras.find_answers", export("QA/serving", folder / "model"))}
    with arena.contenders(sides | {TORCH: ("with_transformers.find_answers", folder)}) as race:
        show("SavedModel, 4 QA windows of 384 tokens", race(batches_of(pairs, 4)[: 2 * options.rounds]), 4, {TORCH: 0})


def lite_file(precision, size="Base"):
    return export(f"{size}/{precision}.tflite", classifier(size) / "model", precision.replace("float32", "none"))


def onnx_program(command, precision, last):
    onnx(precision)
    return [arena.python, HERE / "onnx_program.py", command, classifier("Base"), precision, last]


def tflite():
    exact = {}
    for precision in ("float32", "int8"):
        sides = {
            OURS: ("with_runtime.classify", lite_file(precision, options.size)),
            ONNX: onnx(precision, options.size),
        }
        with arena.contenders(sides) as race:
            for size, count in ((1, 30 * options.rounds), (32, 2 * options.rounds)):
                results = race(dev_batches(size, count))
                show(f"TFLite, {precision}, {size} a call", results, size, None if size in exact else TOLERANCES)
                answers = exact.setdefault(size, results[ONNX].answers)
                for name, result in results.items():  # Each rounds in its own way, so both are held against float32.
                    error = np.median(np.abs(np.subtract(result.answers, answers)))
                    print(f"  The median error of a probability in {name} is {error:.3f}.")


def first_answer():
    arguments = ["predict", "--model", lite_file("int8"), "A fine film."]
    commands = {
        "bert_keras_runtime": [sys.executable, "-m", "bert_keras_runtime", *arguments],
        "bert-keras predict": [sys.executable, "-m", "bert_keras", *arguments],
        ONNX: onnx_program("predict", "int8", "A fine film."),
    }
    runs = {name: [] for name in commands}
    for name in list(commands) * (2 * options.rounds):
        started = time.perf_counter()
        process = subprocess.Popen(commands[name], stdout=subprocess.PIPE, stderr=arena.log)
        assert process.stdout.readline()
        runs[name].append((time.perf_counter() - started, os.wait4(process.pid, 0)[2].ru_maxrss / 1024))
    print("\nFrom the command line to the first answer, int8")
    for name, own in runs.items():
        print("  {:22}{:6.2f} s{:6.0f} MiB".format(name, *np.median(own, 0)))


def embed_file():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [text for text, _ in sst2("dev")]
    sides = {OURS: ("with_runtime.embed", export("MiniLM.tflite", name))}
    sides |= {
        f"fastembed, {size}": ("with_fastembed.embed", "Xenova/all-MiniLM-L6-v2", 384, size) for size in (256, 16)
    }
    with arena.contenders(sides) as race:
        show("all-MiniLM-L6-v2 over a file", race([texts] * options.rounds), len(texts), dict.fromkeys(sides, 1e-4))


def http():
    bodies = [http_load.body_of(text) for text, _ in sst2("dev")]
    for precision in ("float32", "int8"):
        commands = {
            OURS: [sys.executable, "-m", "bert_keras_runtime", "serve", "--port", 0, "--model", lite_file(precision)],
            f"{ONNX}, batches": onnx_program("serve", precision, 1),
            f"{ONNX}, by core": onnx_program("serve", precision, os.cpu_count()),
        }
        with contextlib.ExitStack() as stack:
            servers = {name: stack.enter_context(http_load.serving(command)) for name, command in commands.items()}
            turns = [
                {name: http_load.ask(port, part, 16) for name, (port, _) in servers.items()}
                for part in [bodies[-32:], *batches_of(bodies, 160)[: options.rounds]]
            ][1:]
            print(f"\nRequests from 16 clients, one text each, {precision}")
            for name, (_, process) in servers.items():
                rate = np.median([160 / turn[name][0] for turn in turns])
                waits = [1000 * seconds for turn in turns for seconds, _, _ in turn[name][1]]
                peak = http_load.mebibytes(process, "VmHWM")
                print(f"  {name:24}{rate:7.1f}/s, 99% within {np.percentile(waits, 99):.0f} ms, {peak:.0f} MiB")


def soak():
    """A tenth of the requests are bad. Every other answer is compared with that of the text alone."""
    file = export("Tiny/float32.tflite", classifier("Tiny") / "model")
    texts = [text for text, _ in sst2("dev")] + passages(60)[:60] + passages(3000)[:10] + ["", "臺北😀"]
    expected = dict(zip(map(http_load.body_of, texts), map(bk.load(file).predict, texts), strict=True))
    bad = [b"{", b'{"inputs": [7]}', b'{"inputs": "\xff"}', b'{"text": "a"}'] * (len(texts) // 36)
    command = [sys.executable, "-m", "bert_keras_runtime", "serve", "--port", 0, "--model", file]
    print("\n100,000 requests of mixed length from 32 clients, with Tiny")
    with http_load.serving(command) as (port, process):
        for part in range(1, 6):
            bodies = random.Random(part).choices([*expected, *bad], k=20_000)
            seconds, replies = http_load.ask(port, bodies, 32)
            wrong = sum(
                not _is_right(expected.get(body), *reply[1:]) for body, reply in zip(bodies, replies, strict=True)
            )
            memory = http_load.mebibytes(process)
            print(f"  {20_000 * part:7,}: {wrong} wrong, {20_000 / seconds:.0f}/s, {memory:.0f} MiB", flush=True)


def _is_right(expected, status, content):
    if expected is None or status != 200:
        return expected is None and status == 400
    (answer,) = content["predictions"]
    return abs(answer["scores"]["0"] - expected["scores"]["0"]) < 1e-4 and answer["truncated"] == expected["truncated"]


def finetune():
    rows = sst2("train")
    random.Random(0).shuffle(rows)
    for size, texts in (("Tiny", 40 * 32), ("Base", 2 * 32)):
        sides = {OURS: "with_bert_keras", TORCH: "with_transformers", HUB: "with_kerashub"}
        with arena.contenders({name: (f"{side}.finetune", classifier(size)) for name, side in sides.items()}) as race:
            show(f"Fine-tuning {size} on SST-2", race(batches_of(rows, texts)[: options.rounds + 1]), texts)


def pretrain():
    pairs = batches_of(passages(64), 2)
    for architecture, rows in (("bert_tiny", 3 * 32), ("bert_mini", 2 * 32)):
        folder = arena.make(architecture, "with_bert_keras.make_pretrainer", architecture, MODELS["Tiny"])
        sides = {OURS: ("with_bert_keras.pretrain", folder, options.data / "sotu")}
        sides["--objective sampled"] = (*sides[OURS], "sampled")
        sides |= {TORCH: ("with_transformers.pretrain", folder), HUB: ("with_kerashub.pretrain", folder)}
        with arena.contenders(sides) as race:
            results = race(batches_of(pairs, rows)[: options.rounds + 1])
        show(f"Pretraining {architecture}, rows of 128 tokens", results, rows)
        print(f"  We wait for data for {np.median(results[OURS].answers):.1%} of a step.")


def tokenize():
    file = arena.make("Tiny/tokenizer.json", "with_tokenizers.make_tokenizer", classifier("Tiny"))
    sides = {
        OURS: ("with_bert_keras.tokenize", classifier("Tiny")),
        "tokenizers 0.23": ("with_tokenizers.tokenize", file),
    }
    sides["tokenizers 1.0"] = ("with_tokenizers.tokenize", file, arena.folder / "tokenizers_1")
    with arena.contenders(sides) as race:
        for name, texts in (
            ("SST-2 phrases", [text for text, _ in sst2("train")]),
            ("passages of 100 words", passages(100)),
        ):
            show(f"Tokenizing 512 {name}, one thread", race(batches_of(texts, 512)[:30]), 512, dict.fromkeys(sides, 0))


def scale():
    print("\nTen times the input, with Tiny")
    for job, count in (("predict", 10_000), ("finetune", 3000), ("corpus", 60_000)):
        sides = {copies: ("with_bert_keras.scale", job, classifier("Tiny"), copies) for copies in (1, 10)}
        with arena.contenders(sides) as race:
            small, large = race([sst2("train")[:count]]).values()
        print(f"  {job:10}{count:7,} rows take {small.seconds[0]:.1f} s and {small.peak:.0f} MiB;", end=" ")
        print(f"ten times as many take {large.seconds[0] / small.seconds[0]:.1f}x that and {large.peak:.0f} MiB")
    started = time.perf_counter()
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "bert_keras", "--help"], capture_output=True)
    print(f"--help takes {time.perf_counter() - started:.2f} s. TensorFlow imported: {b'tensorflow' in result.stderr}")


def early_exit():
    name, labels = _folder_name(options.early_exit), np.array([int(label) for _, label in sst2("dev")])
    for kind, quantize in (("serving", "none"), ("int8.tflite", "int8")):
        sides = {
            "early exit": ("with_bert_keras.classify", export(f"{name}-exits-{kind}", options.early_exit, quantize)),
            "all blocks": ("with_bert_keras.classify", export(f"{name}-full-{kind}", options.early_exit, quantize, 0)),
        }
        with arena.contenders(sides) as race:
            race(dev_batches(32, 2))  # A block is set up when a text first reaches it.
            for size in (1, 32) if kind == "serving" else (1,):
                results = race(dev_batches(size))
                show(f"Early exit, {kind}, {size} a call", results, size)
                early, full = (result.seconds.sum() for result in results.values())
                print(f"  Over the whole file, {full / early:.2f}x as fast.")
                _show_accuracy(results, labels)


def student():
    file = export(f"{_folder_name(options.student)}-int8.tflite", options.student, "int8")
    sides = {
        "the student, int8": ("with_runtime.classify", file),
        "BERT-base": onnx("float32"),
    }
    with arena.contenders(sides) as race:
        show("A student in TFLite against BERT-base in ONNX Runtime, one text", race(dev_batches(1, 200)), 1)
        _show_accuracy(race(dev_batches(1), ["the student, int8"]), np.array([int(label) for _, label in sst2("dev")]))


def _folder_name(model):
    return re.sub(r"\W+", "_", f"{model.resolve()}_{int((model / 'model.safetensors').stat().st_mtime)}").strip("_")


def _show_accuracy(results, labels):
    for name, result in results.items():
        answers = np.concatenate(result.answers).argmax(1)
        print(f"  Accuracy of {name} on {len(answers)} texts: {np.mean(answers == labels[: len(answers)]):.4f}")


_INFERENCE = (serve, predict, reduced, mixed, qa, generate, summarize, long_texts)
_RUNTIME = (tflite, first_answer, embed_file, http, soak)
_OTHERS = (finetune, pretrain, tokenize, scale, early_exit, student)
ROWS = {row.__name__: row for row in (*_INFERENCE, *_RUNTIME, *_OTHERS)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("rows", nargs="*", help=f"from {', '.join(ROWS)}; by default all")
parser.add_argument("--rounds", type=int, default=3, help="how much is timed")
parser.add_argument("--size", choices=MODELS, default="Base", help="the model of the row tflite")
parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="keeps the peers and the exports for reuse")
parser.add_argument("--early_exit", type=Path, help="an SST-2 model with early exits, for that row")
parser.add_argument("--student", type=Path, help="a distilled SST-2 model, for that row")
options = parser.parse_intermixed_args()
runnable = [name for name in ROWS if getattr(options, name, True)]
if unknown := set(options.rows) - set(runnable):
    parser.error(f"{', '.join(unknown)}: no such row, or its model was not given")
arena = Arena(options.work.resolve())
cpu = Path("/proc/cpuinfo").read_text()
print(
    *re.findall(r"model name\s*: (.*)", cpu)[:1],
    f"x {os.cpu_count()}:",
    *sorted(set(re.findall(r"\b(?:avx2|avx512f|\w*vnni|\w*bf16|amx\w*)\b", cpu))),
)
for name in options.rows or runnable:
    ROWS[name]()
