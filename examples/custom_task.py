"""A task of your own, with its own head: how many stars a review gives, as an ordered scale.

python custom_task.py MODEL OUTPUT
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import bert_keras as bk

THRESHOLDS = 4  # More than one star? More than two? ...


class OrdinalHead(keras.Layer):
    def __init__(self):
        super().__init__()
        self.strength = keras.layers.Dense(1)
        self.thresholds = self.add_weight(shape=(THRESHOLDS,), initializer="zeros", name="thresholds")

    def call(self, encoded):
        return {"logits": self.strength(encoded["pooled_output"]) - self.thresholds}


class Stars(bk.Task):
    columns = (bk.Column("text", ("text", "review")), bk.Column("stars", ("stars",), "number", is_target=True))
    reads, main_metric = "first", "accuracy"

    def head(self, config):
        return OrdinalHead()

    def targets(self, example):
        return {"is_above": (example["stars"] > np.arange(1, THRESHOLDS + 1)).astype("float32")}

    def loss(self, outputs, features, targets):
        return {
            "loss": tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets["is_above"], outputs["logits"]), 1)
        }

    def decode(self, outputs, features):
        return {"stars": 1 + tf.reduce_sum(tf.cast(outputs["logits"] > 0, tf.int32), 1)}

    def evaluate(self, examples, predict):
        pairs = zip(examples, predict(examples), strict=True)
        return {"accuracy": np.mean([example["stars"] == prediction["stars"] for example, prediction in pairs])}


model, output = sys.argv[1:]
reviews = [{"review": "good film", "stars": 5}, {"review": "bad film", "stars": 1}]
bk.finetune(Stars, model, reviews, output=f"{output}/model", epochs=40, learning_rate=1e-3)

stars = bk.load(f"{output}/model", task=Stars)  # Loading runs no code from the folder, so the class is passed.
print(bk.load(bk.export.saved_model(stars, f"{output}/serving"), task=Stars).predict(["good film", "bad film"]))
