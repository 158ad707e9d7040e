"""The task that a blueprint declares."""

from hgcompile.blueprint import Blueprint
from hgcompile.data import Dataset
from hgcompile.training.context.derived import with_derived
from hgcompile.training.tasks.base import Task
from hgcompile.training.tasks.labels import LabelTask
from hgcompile.training.tasks.links import LinkTask
from hgcompile.training.tasks.softmax import SoftmaxTask


def task_of(blueprint: Blueprint, dataset: Dataset) -> Task:
    assert blueprint.task is not None
    dataset = with_derived(blueprint, dataset)
    if blueprint.task.predict != "link":
        return LabelTask(blueprint, dataset)
    is_product = blueprint.train.for_task(blueprint.task).decoder == "product"
    return (SoftmaxTask if is_product else LinkTask)(blueprint, dataset)
