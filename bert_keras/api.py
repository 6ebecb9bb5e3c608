"""`load`, `finetune` and `distill`: they pick the parts, and hold no logic."""

from pathlib import Path
from typing import Any

from bert_keras import finetuning
from bert_keras.checkpoints import formats
from bert_keras.compression import distillation, early_exit
from bert_keras.export import loading
from bert_keras.pipeline import Pipeline, load_trained
from bert_keras.pretraining.evaluation import PretrainingEvaluator
from bert_keras.storage import PathLike


def load(model: Any, task: Any = None, *, lowercase: bool | None = None, **settings: Any) -> Any:
    """A `Pipeline`, from a hub name or a folder in any supported format.

    The task is the checkpoint's own unless given. `settings` overrule the task's, as in max_length=256.
    A SavedModel folder or a .tflite file gives an object with the same `predict` and `evaluate`.
    """
    if isinstance(model, str | Path) and loading.is_export(Path(model)):
        return loading.load(Path(model), task, settings | ({} if lowercase is None else {"lowercase": lowercase}))
    checkpoint = formats.read(model, lowercase)
    if task == "pretraining":
        return PretrainingEvaluator(checkpoint, settings)
    return load_trained(checkpoint, task, settings)


def finetune(
    task: Any, model: Any, train: Any, eval: Any = None, output: PathLike | None = None, **options: Any
) -> Pipeline:
    """Trains `model` for `task` on `train`, and scores each epoch on `eval`.

    Data is a file, a list of dicts or a DataFrame. `output` gets the model, checkpoints and TensorBoard logs;
    the same call resumes an interrupted run. `options` are the flags of `bert-keras finetune`.
    """
    recipe = early_exit if options.get("early_exit") else finetuning
    return recipe.finetune(task, model, train, eval, output, options)


def distill(
    teacher: Any, student: Any, data: Any, eval: Any = None, output: PathLike | None = None, **options: Any
) -> Pipeline:
    """Trains `student` to answer `data` as `teacher` does, and to give its labels where it has any.

    The student is any model, or the teacher itself with `student_layers`. The rest is as for `finetune`.
    """
    return distillation.distill(teacher, student, data, eval, output, options)[0]
