"""`pretrain`, `finetune` and `distill`: their public signatures, with no logic of their own."""

from collections.abc import Sequence
from typing import Unpack

import keras

from bert_keras.config import BertConfig
from bert_keras.finetuning import distillation, procedure
from bert_keras.inference.pipeline import Pipeline
from bert_keras.pretraining import run as pretraining
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.settings.options import (
    Corpus,
    Data,
    DistillOptions,
    FinetuneOptions,
    PretrainOptions,
)
from bert_keras.system.reporting import each_warning_once
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike


@each_warning_once()
def pretrain(
    corpus: Corpus,
    output: PathLike,
    *,
    model: PathLike | None = None,
    config: BertConfig | PathLike | None = None,
    steps: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    **options: Unpack[PretrainOptions],
) -> BertPretrainer:
    """Pretrains on ordinary text. The same call resumes an interrupted run.

    Args:
        corpus: Files, folders or globs of text; or the documents themselves, as a list of strings.
        output: The folder for the model, its checkpoints and TensorBoard's logs.
        model: A checkpoint to continue from.
        config: To start from random weights instead: a config, its JSON file, or a name such as "bert_tiny".
        steps: Updates in all. A recipe may set them.
        callbacks: Keras callbacks. To them, an epoch is the steps between two validations.
        **options: The other flags of `bert-keras pretrain`.

    Returns:
        The trained pretrainer.

    Example:
        bk.pretrain("corpus.txt", "runs/pretrained", model=TINY, steps=2, max_length=32)
    """
    return pretraining.pretrain(corpus, model, config, output, callbacks or (), {"steps": steps, **options})


@each_warning_once()
def finetune(
    task: TaskLike,
    model: PathLike,
    train: Data,
    eval: Data | None = None,
    output: PathLike | None = None,
    *,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    **options: Unpack[FinetuneOptions],
) -> Pipeline:
    """Trains a model for a task. The same call resumes an interrupted run.

    Args:
        task: A task's name, a subclass of `bk.Task`, or an instance of one.
        model: A hub name, a folder or a zip.
        train: A labelled file, a list of dicts or a DataFrame.
        eval: Labelled data on which each epoch is scored. The best epoch is kept. Without it, some
            training rows are held out for that, if there are 100 or more, and are learned last.
        output: The folder for the model, its checkpoints and TensorBoard's logs. Without one, nothing is kept.
        callbacks: Keras callbacks. Their logs have the scores on `eval` too, such as `val_accuracy`.
        **options: The other flags of `bert-keras finetune`.

    Returns:
        The trained pipeline.

    Example:
        model = bk.finetune("classification", TINY, "reviews.csv")
    """
    return procedure.finetune(task, model, train, eval, output, callbacks or (), options)


@each_warning_once()
def distill(
    teacher: PathLike,
    student: PathLike,
    data: Data | None = None,
    eval: Data | None = None,
    output: PathLike | None = None,
    *,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    **options: Unpack[DistillOptions],
) -> Pipeline:
    """Trains a student to answer as a teacher does. The same call resumes an interrupted run.

    Args:
        teacher: A fine-tuned model.
        student: Any model; the teacher itself, with `student_layers` or `prune`; or "static", for one table of
            token vectors.
        data: Texts. Where they have labels, the student learns from those too. A static one can do without any.
        eval: As for `finetune`.
        output: As for `finetune`.
        callbacks: As for `finetune`.
        **options: The other flags of `bert-keras distill`.

    Returns:
        The student's pipeline.

    Example:
        student = bk.distill("runs/reviews", "runs/reviews", "reviews.csv", student_layers=[1], epochs=1)
    """
    return distillation.distill(teacher, student, data, eval, output, callbacks or (), options)[0]
