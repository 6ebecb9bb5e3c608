"""Run as a script: loads a SavedModel with nothing of bert-keras, and answers the JSON requests on stdin."""

import importlib.metadata
import json
import sys


def main(folder: str) -> None:
    sys.modules["keras"] = None  # type: ignore[assignment]  # A server has none, and it is half of the import's time.
    import tensorflow as tf

    for file in importlib.metadata.files("tensorflow-text") or ():
        if file.match("python/ops/*.so") or file.match("python/ops/*.dylib"):
            tf.load_op_library(str(file.locate()))
    print(responses_to(sys.stdin.read(), folder))


def responses_to(requests: str, folder: str) -> str:
    """Both the requests and the responses are JSON, with the tensors of each signature by name."""
    import tensorflow as tf

    model = tf.saved_model.load(folder)
    responses = {}
    for name, inputs in json.loads(requests).items():
        specs = model.signatures[name].structured_input_signature[1]
        outputs = model.signatures[name](**{field: tf.constant(v, specs[field].dtype) for field, v in inputs.items()})
        responses[name] = {field: values.numpy().tolist() for field, values in outputs.items()}
    return json.dumps(responses, default=bytes.decode)


if __name__ == "__main__":
    main(sys.argv[1])
