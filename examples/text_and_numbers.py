"""Text and a price in, a score out: trained on lists, and exported with raw text in.

python text_and_numbers.py MODEL OUTPUT
"""

import sys

import keras

import bert_keras as bk

name, output = sys.argv[1:]
tokenizer, encoder = bk.Tokenizer.from_pretrained(name), bk.BertEncoder.from_pretrained(name)

text, price = keras.Input((), dtype="string", name="text"), keras.Input((1,), name="price")
pooled = encoder(tokenizer(text, max_length=128))["pooled_output"]
score = keras.layers.Dense(1, name="score")(keras.layers.Concatenate()([pooled, price]))
model = keras.Model({"text": text, "price": price}, {"score": score})

inputs = {"text": ["good food", "bad food", "good film", "bad film"], "price": [0.2, 0.2, 0.9, 0.9]}
model.compile(bk.create_optimizer(1e-3, steps=60), loss="mse")
model.fit(inputs, {"score": [1.0, 0.0, 0.8, -0.2]}, epochs=60, verbose=0)
print(model.predict(inputs, verbose=0)["score"][:, 0].round(1).tolist())

bk.export.saved_model(model, f"{output}/serving")
bk.export.tflite(model, f"{output}/model.tflite", quantize="int8")
