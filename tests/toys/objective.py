"""Some tokens are replaced by their left neighbours, and the model says which."""

import numpy as np

from bert_keras.modeling.heads import LinearHead
from bert_keras.pretraining.objectives import Objective
from bert_keras.training.losses import cross_entropy


class ShuffledTokens(Objective):
    head_name, output, target = "detector", "detection_logits", "is_moved"
    measures = {"detection_loss": "token_weights"}
    losses = ("detection_loss",)

    def featurize(self, rows):
        is_real = rows.token_ids > 0
        is_moved = (rows.draws[0] < 0.15) & is_real
        token_ids = np.where(is_moved, np.roll(rows.token_ids, 1, axis=1), rows.token_ids)
        return {"token_ids": token_ids}, {"is_moved": is_moved.astype(np.int32), "token_weights": is_real.astype("f")}

    def head(self, config):
        return LinearHead(config, 2, "sequence_output")

    def measure(self, outputs, targets):
        return {"detection_loss": cross_entropy(targets["is_moved"], outputs["detection_logits"])}
