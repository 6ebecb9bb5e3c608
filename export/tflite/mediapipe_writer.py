"""A classifier or an embedder in the form that MediaPipe's text tasks load. MediaPipe does the tokenizing."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from bert_keras.checkpoints.vocabulary import Vocabulary, has_capitals
from bert_keras.errors import InputError
from bert_keras.export import agreement, own_copy, trimmed_model
from bert_keras.export.agreement import Examples
from bert_keras.export.tflite import conversion, mediapipe_metadata, mediapipe_tokenizer, model_file
from bert_keras.export.tracing import trace
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.settings.options import Corpus, Data, ReadOptions
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.classification import Classification
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.text import packing

_INPUTS = {"ids": "token_ids", "mask": "padding_mask", "segment_ids": "segment_ids"}  # MediaPipe's names, and ours.


@remote.to_url_too
def mediapipe(
    pipeline: Predictor,
    output: storage.PathLike,
    *,
    quantize: str = "none",
    fixed_length: int | None = None,
    trim_vocabulary: Corpus | None = None,
    data: Data | None = None,
    **options: Unpack[ReadOptions],
) -> Path:
    """Writes a .tflite file for MediaPipe's TextClassifier or TextEmbedder, which tokenize in their own way.

    Its answers are compared with the pipeline's under MediaPipe's rules, and it is refused if they differ much.

    Args:
        pipeline: An uncased classifier or embedder.
        output: The file.
        quantize: As for `tflite`.
        fixed_length: Tokens in the input. By default, the model's `max_length`.
        trim_vocabulary: Files, folders or texts. Only the tokens that they need, and single characters, are kept.
        data: As for `tflite`.
        **options: How `data` is read.

    Returns:
        The file's path.

    Example:
        bk.export.mediapipe(bk.load("runs/reviews"), "for_mediapipe.tflite", fixed_length=64)
    """
    path, model = storage.local(output), trimmed_model.exportable(pipeline, trim_vocabulary, data, options)
    vector = _check_suits_mediapipe(model)
    model_file.check_target(path)
    length = model.task.max_length if fixed_length is None else fixed_length
    examples = Examples.for_pipeline(model, data, options)
    fixed = own_copy.sharing_weights(model, unpadded=False, max_length=length)
    converted, stand_ins = conversion.with_stand_ins(fixed, quantize)

    def answer(inputs: Tensors) -> Tensors:
        features = packing.as_features({ours: inputs[theirs] for theirs, ours in _INPUTS.items()})
        return {vector: fixed.task.decode(converted.network.run(features), features)[vector]}

    traced = {"serving_default": trace(answer, {name: tf.TensorSpec([1, length], tf.int32, name) for name in _INPUTS})}
    metadata = mediapipe_metadata.build(model.task.name, list(_INPUTS), vector, bool(labels_of(model.task)))
    with storage.staged(path) as aside:
        order, attached = {"serving_default": list(_INPUTS)}, {mediapipe_metadata.NAME: metadata}
        runtime = model_file.write(aside, conversion.convert(traced, stand_ins), order, attached)
        model_file.append_description(aside, fixed, {"inputs": "mediapipe", "fixed_length": length})
        _verify(model, fixed, aside, examples)
    conversion.report(path, runtime)
    return path


def _verify(model: Pipeline, fixed: Pipeline, path: Path, examples: Examples) -> None:
    """Refuses a file whose answers under MediaPipe's tokenizer are too far from the pipeline's.

    The user's texts are compared with what `predict` gives, however long they are.
    """
    runner, vector = Interpreter(str(path)).get_signature_runner(), str(model.interface.outputs.vector)
    given = [{"text": example["text"]} for example in examples.given]
    built_in = [example for example in examples.built_in if example.keys() == {"text"}]
    expected = agreement.predictions(model, model.answer, given) + agreement.predictions(fixed, fixed.answer, built_in)
    ours, theirs = [], []
    for example, prediction in zip(given + built_in, expected, strict=True):
        inputs = mediapipe_tokenizer.inputs(example["text"], model.vocabulary, fixed.task.max_length)
        own = prediction[vector]
        ours.append(_as_answer(vector, np.array(list(own.values()) if isinstance(own, dict) else own)))
        theirs.append(_as_answer(vector, runner(**inputs)[vector][0]))
    advice = (
        "MediaPipe lower-cases only A to Z, keeps accents, and cuts a text at --fixed_length. "
        "For exact answers, use --format tflite."
    )
    # Its tokenizer may change an answer as much as the coarsest rounding does.
    log.info("In the export, %s.", agreement.judge(ours, theirs, "int8", len(given), advice))


def _as_answer(name: str, values: np.ndarray) -> dict[str, Any]:
    """Returns MediaPipe's vector as an answer. Scores also get the label that an app would show, the highest."""
    return {name: values, "label": values.argmax()} if name == "scores" else {name: values}


def _check_suits_mediapipe(pipeline: Pipeline) -> str:
    """Returns the name of the one output. Whatever MediaPipe would get wrong for ordinary texts is refused."""
    task, vocabulary = pipeline.task, pipeline.vocabulary
    vector = pipeline.interface.outputs.vector
    special_tokens = vocabulary.start, vocabulary.separator, vocabulary.unknown
    obstacles = {
        f"has no task like {task.name}, only a text classifier and a text embedder": vector is None,
        "takes one text, and this model takes more": task.schema.forms.get("serving_default") != ("text",),
        "reads one window of a text, and this model reads several": task.max_tokens > task.max_length,
        "runs one subgraph, and early exit needs several": "early_exit" in pipeline.network.own_layers(),
        "has only a WordPiece tokenizer": vocabulary.algorithm != "wordpiece",
        "always lower-cases, and this model is cased": not vocabulary.lowercase and has_capitals(vocabulary.tokens),
        "gives only the scores, and this model abstains": isinstance(task, Classification)
        and task.abstain_below is not None,
        "puts no prompt before a text, and this model has one": isinstance(task, Embedding) and bool(task.prompt),
        "does not match added tokens": bool(vocabulary.added),
        "expects [CLS], [SEP] and [UNK]": special_tokens
        != (Vocabulary.start, Vocabulary.separator, Vocabulary.unknown),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise InputError(f"This model cannot be exported for MediaPipe, which {obstacle}. Use --format tflite.")
    return str(vector)
