"""Pretraining in a plain Keras script.

python pretrain_with_fit.py CORPUS VOCABULARY OUTPUT
"""

import sys

import keras

import bert_keras as bk

corpus, vocabulary, output = sys.argv[1:]
EPOCHS = 2

tokenizer = bk.Tokenizer.from_pretrained(vocabulary)
train = bk.pretraining_dataset(corpus, tokenizer, split="train", max_length=64)
held_out = bk.pretraining_dataset(corpus, tokenizer, split="held_out", max_length=64)

config = bk.BertConfig.from_name("bert_tiny", vocab_size=tokenizer.vocab_size)
model = bk.BertPretrainer(bk.BertEncoder(config))
model.compile(optimizer=bk.create_optimizer(learning_rate=1e-3, steps=EPOCHS * len(train)))
model.fit(train, validation_data=held_out, epochs=EPOCHS, callbacks=[keras.callbacks.TensorBoard(f"{output}/logs")])
model.save_pretrained(f"{output}/model", tokenizer)
