"""ERNIE 1 and 3 (Sun et al. 2019, 2021): BERT, pretrained on Chinese with whole entities and phrases masked."""

from bert_keras.families.bert import Bert, Fields, Readers


class Ernie(Bert):
    model_type = "ernie"
    class_prefix = "Ernie"

    spare_rows = 128  # Its tables have 18,000 or 40,000 rows, for a few tokens less.
    other_fields = (
        "task_type_vocab_size",
        "use_task_id",
    )
    weight_prefix = "ernie."

    def read_weights(self, stored: Readers, fields: Fields) -> Readers:
        """ERNIE 3 adds a vector for the task to every token. After pretraining it is always the first task's, so it
        becomes a part of both segments' vectors.
        """
        name = next((name for name in stored if name.endswith("embeddings.task_type_embeddings.weight")), None)
        if name is None:
            return stored
        segments = name.replace("task_type", "token_type")
        others = {other: read for other, read in stored.items() if other != name}
        if not fields.get("use_task_id"):
            return others
        return others | {segments: lambda: stored[segments]() + stored[name]()[0]}

    def write_config(self, fields: Fields) -> Fields:
        return super().write_config(fields) | {"use_task_id": False}
