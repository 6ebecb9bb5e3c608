"""The public signatures of the commands that train and that help with labelling, with no logic of their own."""

from collections.abc import Sequence
from typing import Any, Unpack

import keras

from bert_keras.config import BertConfig
from bert_keras.finetuning import distillation, procedure
from bert_keras.inference.pipeline import Pipeline
from bert_keras.labelling import reviewing, suggesting
from bert_keras.pretraining import run as pretraining
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.settings.options import (
    Corpus,
    Data,
    DistillOptions,
    FinetuneOptions,
    LabellingOptions,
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
        train: A labelled file, a list of dicts or a DataFrame; or a list of those, in which a text's last label wins.
        eval: Labelled data on which each epoch is scored. The best epoch is kept. Without it, some
            training rows are held out for that, if there are 60 or more, and are learned last.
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
    teacher: PathLike | Pipeline,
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
        teacher: A fine-tuned model, by its name or as a pipeline.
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


@each_warning_once()
def review(
    task: TaskLike, model: PathLike, data: Data, output: PathLike | None = None, **options: Unpack[LabellingOptions]
) -> list[dict[str, Any]]:
    """Finds the labels that are likeliest to be wrong. It changes none of them.

    Args:
        task: "classification", "multilabel" or "tagging".
        model: The pretrained model that you would fine-tune.
        data: A labelled file, a list of dicts or a DataFrame.
        output: A .csv, .xlsx or .jsonl file for the rows. Once it is corrected, it is a training file as it is.
        **options: How the data is read, and the other flags of `bert-keras review`.

    Returns:
        The data's own rows, the most doubtful first. Each also has its `row` in the data, a `suggested_label`, the
        `doubt` from 0 to 1, and in `copy_of` the row of a near-copy or None.

    Example:
        print(bk.review("classification", TINY, "reviews.csv")[0]["doubt"])
    """
    return reviewing.review(task, model, data, output, options)


@each_warning_once()
def suggest(
    task: TaskLike,
    model: PathLike,
    data: Data,
    labelled: Data | None = None,
    count: int = 100,
    output: PathLike | None = None,
    **options: Unpack[LabellingOptions],
) -> list[dict[str, Any]]:
    """Chooses the rows that are most worth labelling next.

    Args:
        task: "classification", "multilabel" or "tagging".
        model: The pretrained model that you would fine-tune.
        data: The texts to choose from: a file, a list or a DataFrame.
        labelled: What is labelled so far, as `train` is for `finetune`. A list has an item for each round.
        count: How many rows to choose.
        output: A .csv, .xlsx or .jsonl file for the rows. Once it is labelled, it is a training file as it is.
        **options: How the data is read, and the other flags of `bert-keras suggest`.

    Returns:
        The chosen rows of the data. Each also has its `row` there, an empty `label`, and a `suggested_label` that is
        None until there are labels to guess from.

    Example:
        rows = bk.suggest("classification", TINY, "reviews.csv", count=2)
    """
    return suggesting.suggest(task, model, data, labelled, count, output, options)
