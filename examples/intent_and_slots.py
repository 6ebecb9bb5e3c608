"""One Chinese model with two heads: a sentence's intent, and its slots under a CRF.

python intent_and_slots.py google-bert/bert-base-chinese OUTPUT
"""

import sys

import keras
import numpy as np

import bert_keras as bk

name, output = sys.argv[1:]
INTENTS, TAGS, LENGTH = ["问位置", "陈述"], ["O", "B-地点", "I-地点"], 32
texts, intents = ["臺北在哪?", "信義區在哪?", "臺北位於信義區。"], [0, 0, 1]
character_tags = [[1, 2, 0, 0, 0], [1, 2, 2, 0, 0, 0], [1, 2, 0, 0, 1, 2, 2, 0]]

tokenizer, encoder = bk.Tokenizer.from_pretrained(name, lowercase=True), bk.BertEncoder.from_pretrained(name)
text = keras.Input((), dtype="string", name="text")
tokens = tokenizer(text, max_length=LENGTH, pad=True, offsets=True)
encoded = encoder(tokens)
intent = keras.layers.Dense(len(INTENTS), activation="softmax")(encoded["pooled_output"])
slots = bk.layers.CRF(TAGS)(encoded["sequence_output"])
model = keras.Model(text, {"intent": intent, "slots": slots})

# A token takes the tag of its first character. [CLS], [SEP] and padding cover no character, and get "O".
rows = tokenizer(texts, max_length=LENGTH, pad=True, offsets=True)
spans = zip(character_tags, rows["token_start"].numpy(), rows["token_end"].numpy(), strict=True)
token_tags = [np.array(tags)[starts] * (ends > starts) for tags, starts, ends in spans]
losses = {"intent": "sparse_categorical_crossentropy", "slots": bk.layers.CRF.loss}
model.compile(bk.create_optimizer(1e-3, steps=60), losses)
model.fit(texts, {"intent": intents, "slots": np.array(token_tags)}, epochs=60, verbose=0)

# The served model gives ids, and where each token lies in the text.
ids = {"intent_id": keras.ops.argmax(intent, -1), "tag_ids": keras.ops.argmax(slots, -1)}
served = keras.Model(text, ids | {"start": tokens["token_start"], "end": tokens["token_end"]})
bk.export.tflite(served, f"{output}/model.tflite")
found = served.predict(texts[1:2], verbose=0)
tagged = zip(found["tag_ids"][0], found["start"][0], found["end"][0], strict=True)
print(INTENTS[found["intent_id"][0]], "".join(texts[1][start:end] for tag, start, end in tagged if tag))
