"""How a peer is given a whole file."""


def in_batches(run, texts, tokenize, size=32):
    """More texts than a batch holds are sorted by their number of tokens, so that little of a batch is padding."""
    if len(texts) <= size:
        return run(texts)
    lengths = list(map(len, tokenize(texts)))
    order, answers = sorted(range(len(texts)), key=lengths.__getitem__), {}
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        answers.update(zip(chosen, run([texts[index] for index in chosen]), strict=True))
    return [answers[index] for index in range(len(texts))]
