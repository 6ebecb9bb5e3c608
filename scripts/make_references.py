"""Records what transformers and sentence-transformers compute, so that the tests need no PyTorch.

Run it in an environment with torch, transformers and sentence-transformers.
"""

import json
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"
TEXTS = ["Ada Lovelace wrote the first program, in 1843.", "Hello!", "臺北101位於信義區。 Café prices rose."]
QUERY = "Who wrote the first program?"
ENCODERS = [
    "google/bert_uncased_L-2_H-128_A-2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-chinese",
    "albert/albert-base-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
EVERY = 61  # Of the hidden units, to keep the file small.


def rounded(values):
    return json.loads(json.dumps(values.tolist()), parse_float=lambda text: round(float(text), 6))


def encoder_reference(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    if "albert" in name:
        # Its file has the trained bias and an all-zero copy, and transformers 5 takes the copy.
        model.predictions.decoder.bias = model.predictions.bias
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    states = torch.stack(model(**batch, output_hidden_states=True).hidden_states, 1)
    last_tokens = states[torch.arange(len(TEXTS)), :, batch["attention_mask"].sum(1) - 1]
    masked = tokenizer(f"The capital of France is {tokenizer.mask_token}.", return_tensors="pt")
    best = model(**masked).logits[masked["input_ids"] == tokenizer.mask_token_id][0].softmax(-1).topk(5)
    return {
        "ids": batch["input_ids"].tolist(),
        "sequence_output": rounded(states[:, -1][batch["attention_mask"].bool()][:, ::EVERY]),
        "last_token_by_layer": rounded(last_tokens[..., ::EVERY]),
        "mask_ids": best.indices.tolist(),
        "mask_scores": rounded(best.values),
    }


def small_checkpoint():
    """One tiny classifier as pytorch_model.bin and as sharded bfloat16, with its logits."""
    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijk"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=16, max_position_embeddings=16, initializer_range=0.5, **sizes)
    model = transformers.BertForSequenceClassification(config).eval().bfloat16()
    model.save_pretrained(FIXTURES / "sharded", max_shard_size=800)
    model.float().config.save_pretrained(FIXTURES / "pytorch")
    torch.save(model.state_dict(), FIXTURES / "pytorch/pytorch_model.bin")
    for folder in ("sharded", "pytorch"):
        (FIXTURES / folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    return rounded(model(torch.tensor([[2, 5, 6, 7, 3]])).logits.softmax(-1)[0])


def continuations():
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "distilbert/distilgpt2")
    model, found = transformers.AutoModelForCausalLM.from_pretrained(name), {}
    for text in TEXTS:
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        found[text] = tokenizer.decode(
            model.generate(ids, max_new_tokens=30, do_sample=False)[0, ids.shape[1] :], skip_special_tokens=True
        )
    return found


def later_families():
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "answerdotai/ModernBERT-base")
    long = tokenizer(" ".join(TEXTS * 8), return_tensors="pt")  # Longer than a local window.
    return {
        "continuations": continuations(),
        "mpnet": rounded(
            SentenceTransformer("sentence-transformers/all-mpnet-base-v2").encode([*TEXTS, " ".join(TEXTS * 8)])[:, ::7]
        ),
        "modernbert": rounded(transformers.AutoModel.from_pretrained(name)(**long)[0][0, ::20, ::EVERY]),
    }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    references = {
        "texts": TEXTS,
        "query": QUERY,
        "every": EVERY,
        "encoders": {name: encoder_reference(name) for name in ENCODERS},
        "embeddings": rounded(SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(TEXTS)[:, ::7]),
        "reranker": rounded(CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([(QUERY, t) for t in TEXTS])),
        "scores_of_a_b_c": small_checkpoint(),
    } | later_families()
    (FIXTURES / "references.json").write_text(json.dumps(references, ensure_ascii=False) + "\n")
