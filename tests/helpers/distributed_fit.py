"""Run as a script: `model.fit` under a user's own strategy scope, with two devices or two workers."""

import sys

import numpy as np
import tensorflow as tf
from support import toy_pretrainer, toy_tokenizer

import bert_keras as bk


def fit(corpus):
    model = toy_pretrainer()
    model.compile(bk.create_optimizer(1e-3, 10))
    data = bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=8, max_length=32, split="held_out")
    loss = model.fit(data, epochs=2, verbose=0, shuffle=False).history["loss"]
    return np.concatenate([loss, *map(np.ravel, model.get_weights())])


if __name__ == "__main__":
    kind, corpus, result, model, output = sys.argv[1:]
    if kind == "mirrored":
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
    strategy = (
        tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        if kind == "mirrored"
        else tf.distribute.MultiWorkerMirroredStrategy()
    )
    assert strategy.num_replicas_in_sync == 2
    with strategy.scope():
        np.save(result, fit(corpus))
        if kind == "mirrored":
            bk.pretrain(
                corpus,
                output,
                model=model,
                steps=6,
                batch_size=8,
                max_length=32,
                learning_rate=1e-3,
                accumulation_steps=2,
            )
