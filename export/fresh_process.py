"""Run as a script: loads a SavedModel with nothing of bert-keras, and answers the JSON requests on stdin."""

import json
import sys


def main(folder: str) -> None:
    import tensorflow as tf
    import tensorflow_text  # noqa: F401  Registers the tokenizer's op.

    model = tf.saved_model.load(folder)
    responses = {}
    for name, inputs in json.load(sys.stdin).items():
        specs = model.signatures[name].structured_input_signature[1]
        outputs = model.signatures[name](**{field: tf.constant(v, specs[field].dtype) for field, v in inputs.items()})
        responses[name] = {field: values.numpy().tolist() for field, values in outputs.items()}
    print(json.dumps(responses, default=bytes.decode))


if __name__ == "__main__":
    main(sys.argv[1])
