"""The built-in tasks by name. `tasks/__init__.py` lists them, so that shared code finds a task without importing it."""

from collections import ChainMap

from bert_keras.errors import InputError, check_choice
from bert_keras.tasks.base.task import Task

TASKS: dict[str, type[Task]] = {}  # Those that can be trained.
NEVER_TRAINED: dict[str, type[Task]] = {}
BUILT_IN = ChainMap(TASKS, NEVER_TRAINED)
DEFAULT_TASK = "embedding"  # For a checkpoint with no task head.
TaskLike = str | type[Task] | Task


def task_class(task: TaskLike) -> type[Task]:
    """Returns the class for a name, a subclass of Task or an instance of one."""
    if isinstance(task, Task):
        return type(task)
    if isinstance(task, type) and issubclass(task, Task):
        return task
    if task == "pretraining":
        raise InputError(
            'The task "pretraining" is for evaluation alone. To train on a corpus, run `bert-keras pretrain`.'
        )
    if task != "search":  # Only the export of an index has that task, so it is not offered.
        check_choice("task", str(task), [name for name in BUILT_IN if name != "search"])
    return BUILT_IN[task]
