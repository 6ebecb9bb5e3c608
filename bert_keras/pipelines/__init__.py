"""A tokenizer, a network and a task as one object: loading it, predicting with it and fine-tuning it."""
