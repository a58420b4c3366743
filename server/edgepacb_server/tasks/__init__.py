"""The kinds of answer that can be certified. Adding one means a module and a line here."""

from typing import Any

from edgepacb.errors import InputError, UsageError
from edgepacb_server.tasks.base import Task
from edgepacb_server.tasks.classify import Classify
from edgepacb_server.tasks.detect import Detect
from edgepacb_server.tasks.distance import Distance
from edgepacb_server.tasks.labels import Labels
from edgepacb_server.tasks.options import TaskOptions
from edgepacb_server.tasks.value import Value

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Labels, Value, Detect, Distance)}


def task_class(options: TaskOptions, *, detector: bool = False) -> type[Task]:
    """The task that the user names, or else that the model or the other options imply."""
    if options.task not in (None, *TASKS):
        raise UsageError(f"--task is {options.task!r}; choose from {', '.join(TASKS)}")
    given = options.particular()
    implied = next((task for task in (Value, Detect) if set(given) & set(task.takes)), Detect if detector else Classify)
    task = TASKS[options.task] if options.task else Distance if "distance" in given else implied
    if detector and task is not Detect:
        raise UsageError(
            f"the model is a detector, so --task {task.name} does not suit it; choose its classes with --detect, "
            "and their least score with --min-score"
        )
    for name in given:
        if name not in task.takes:
            mend = "use --min-score" if (task, name) == (Detect, "threshold") else "leave it out"
            raise UsageError(f"--{name.replace('_', '-')} does not apply to --task {task.name}; {mend}")
    return task


def unpack_task(packed: Any) -> Task:
    """The inverse of `Task.pack`."""
    if isinstance(packed, list):
        return Classify(packed[0], dict(packed[1]))
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in packed.items()
    }
    if (name := fields.pop("task")) not in TASKS:
        raise InputError(f"the bundle's task, {name}, is one that this version does not know; upgrade edgepacb")
    return TASKS[name](**fields)
