"""Each task owns its examples, loss, metrics and table of predictions, and knows no model."""

from hgcompile.blueprint import Blueprint
from hgcompile.training.tasks.base import Task
from hgcompile.training.tasks.edges import EdgeTask
from hgcompile.training.tasks.forecasts import ForecastTask
from hgcompile.training.tasks.graphs import GraphTask
from hgcompile.training.tasks.links import LinkTask
from hgcompile.training.tasks.nodes import NodeTask
from hgcompile.training.tasks.softmax import SoftmaxTask
from hgcompile.training.tasks.timed import TimedEdgeTask, TimedNodeTask

TASKS: tuple[type[Task], ...] = (
    ForecastTask,
    SoftmaxTask,
    LinkTask,
    GraphTask,
    TimedEdgeTask,
    TimedNodeTask,
    EdgeTask,
    NodeTask,
)


def task_class(blueprint: Blueprint) -> type[Task]:
    """The first of `TASKS` that fits."""
    return next(kind for kind in TASKS if kind.fits(blueprint))
