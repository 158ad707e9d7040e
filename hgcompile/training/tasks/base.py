"""What a task gives: batches, a loss, metrics, a trivial baseline and a table of predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, TRAIN, VALID, Candidates, Dataset, read_candidates
from hgcompile.data.dataset import Matrix
from hgcompile.errors import UserError
from hgcompile.training.tasks.contests import Contest
from hgcompile.training.visible import Visible, existing_in

if TYPE_CHECKING:
    from hgcompile.training.network import Network
    from hgcompile.training.sampling.subgraphs import Drawing

PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}

Metrics = dict[str, float]
Threshold = float | list[float]  # What is taken off each class's score before labels are chosen.


@dataclass(frozen=True)
class Batch:
    """One pass of a model, which answers with `[len(truth), out_channels]`.

    It is asked about `nodes` of the target type, or about `candidates`, or else about each graph.
    Both are numbered as in `visible`.
    """

    visible: Visible
    truth: np.ndarray
    nodes: np.ndarray | None = None
    candidates: np.ndarray | None = None  # [slots, rows]
    features: Matrix | None = None  # The candidates' own.
    # For each visible row of the target: its label, the vote of the labels near it if the
    # settings ask for one, and a weight. A label that is hidden and its weight are 0.
    labels: np.ndarray | None = None
    query: np.ndarray | None = None  # Candidates with one number here are ranked together.
    weight: float = 1.0  # Of its loss, where it is one rank's share of a step.
    # float64 [asked]. With these, each answer may read only the rows that are not later.
    times: np.ndarray | None = None
    own: np.ndarray | None = None  # [asked, channels]: as `labels`, for each of timed `nodes`.
    # In a forecast, the labels of other examples: their nodes, when each is known, and its value.
    earlier: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    # In place of `labels`: those of the data set's nodes as of some times.
    recall: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    links: Mapping[str, np.ndarray] | None = None  # For several targets, each one's `candidates`.
    units: np.ndarray | None = None  # Those asked about, if the task's `sampled` needs them.
    contests: Sequence[Contest] = ()  # In place of candidates: links to set against many nodes.

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """For whatever is derived from this very batch."""
        return {}

    @property
    def ends(self) -> np.ndarray:
        """`[slots, asked]`: the nodes or the candidates."""
        ends = self.candidates if self.nodes is None else self.nodes[None]
        assert ends is not None
        return ends

    def some(self, asked: np.ndarray | slice) -> "Batch":
        """The batch that asks about only these of its nodes or candidates."""
        each = {name: vars(self)[name] for name in ("nodes", "features", "query", "times", "own")}
        picked: Any = {name: None if rows is None else rows[asked] for name, rows in each.items()}
        candidates = None if self.candidates is None else self.candidates[:, asked]
        return replace(self, truth=self.truth[asked], candidates=candidates, **picked)

    def moved(self, visible: Visible, ends: np.ndarray, rows: np.ndarray) -> "Batch":
        """The same question on another graph, whose rows of the target are these `rows` here."""
        asked: Any = {"candidates": ends} if self.nodes is None else {"nodes": ends[0]}
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, visible=visible, labels=labels, **asked)

    def placed(
        self, visible: Visible, ends: np.ndarray, rows: np.ndarray, as_of: np.ndarray, target: str
    ) -> "Batch":
        """As `moved`, but with no times left: the `ends` are copies that see only their past."""
        batch = self.moved(visible, ends, rows)
        labels = batch.labels if self.recall is None else self.recall(visible.rows(target), as_of)
        if labels is not None and self.own is not None:
            labels[ends[0]] = self.own
        return replace(batch, labels=labels, times=None, own=None, recall=None)


@dataclass(frozen=True)
class Question:
    """The options of `Run.predict`."""

    candidates: Any = None
    top: int | None = None
    slot: int | str | None = None
    all_known: bool = False
    progress: bool = False
    at: Any = None
    target: str | None = None
    repeats: bool = False
    hide_test: bool = False

    @property
    def stage(self) -> int:
        """The first part whose labels or links are hidden."""
        return TEST + self.all_known

    def refuse_options_of_top(self) -> None:
        given = {
            "slot": self.slot is not None,
            "repeats": self.repeats,
            "hide-test": self.hide_test,
        }
        for option in filter(given.__getitem__, given):
            raise UserError(f"--{option} chooses what --top ranks; add --top, or leave it out")


class Task(ABC):
    """A blueprint's task on one split of its data. All its draws follow from the seed.

    A unit is one example: a row of `dataset.target`. Only the task knows what a unit asks about.
    """

    out_channels: int
    metric: str  # The one to show, and to stop on.
    baseline_name: str
    threshold: Threshold = 0.0
    rivals: int = 0  # The false candidates that a step scores beside each unit.
    largest_decay: ClassVar[float] = 3e-3  # Of the default `weight_decay`.
    takes_candidates: ClassVar[bool] = False
    takes_time: ClassVar[bool] = False  # Whether `predict` can be asked about any time.
    reads_own_features: ClassVar[bool] = False  # Whether the head gets those of the candidates.
    takes_samples: ClassVar[bool] = True  # If not, `steps` itself keeps to `batch_size`.

    def __init__(self, blueprint: Blueprint, dataset: Dataset) -> None:
        assert blueprint.task is not None and dataset.target is not None
        self.schema, self.spec, self.target = blueprint.schema, blueprint.task, dataset.target
        self.settings = blueprint.train.for_task(blueprint.task)
        self.blueprint, self.dataset = blueprint, dataset
        self.name = self.spec.target or ""
        self.feed = self.settings.feed or 0.0
        if self.settings.weight_decay is None:  # A fixed prior weighs less as examples add up.
            decay = min(self.largest_decay, 2.5 / max(len(self.units(TRAIN)), 1))
            self.settings = replace(self.settings, weight_decay=decay)
        self._existing: dict[int, Visible] = {}
        self._held_out: dict[int, list[Batch]] = {}

    @classmethod
    @abstractmethod
    def fits(cls, blueprint: Blueprint) -> bool:
        """Whether the blueprint declares this task."""

    @abstractmethod
    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        """The batches of one epoch of training."""

    @abstractmethod
    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        """A mean that is near 1 for a model that knows nothing."""

    @abstractmethod
    def measure(self, y: np.ndarray, part: int) -> Metrics:
        """The metrics of the joined answers to `held_out(part)`."""

    @abstractmethod
    def baseline(self, part: int) -> np.ndarray:
        """The trivial baseline's answers to `held_out(part)`."""

    @abstractmethod
    def asking(self, visible: Visible, units: np.ndarray) -> Batch:
        """A batch that asks about some units, and feeds nothing in."""

    @abstractmethod
    def predictions(
        self, network: "Network", question: Question, asked: Candidates | None
    ) -> pa.Table:
        """The table of `Run.predict`. `asked` is what `read` made of the question's candidates."""

    @abstractmethod
    def test_batch(self) -> Batch:
        """The whole graph as the test part sees it, for `Run.inputs`."""

    @abstractmethod
    def _hold_out(self, part: int) -> list[Batch]: ...

    @classmethod
    def checked(cls, question: Question) -> Question:
        """The question with this task's defaults. Raises if the task cannot answer it."""
        if question.candidates is not None and not cls.takes_candidates:
            raise UserError("this run predicts no links or edges; leave out --candidates")
        if question.top is not None:
            raise UserError("--top takes a number from 1, and a run that predicts links")
        if question.target is not None:
            raise UserError("--target is for a run that predicts links; leave it out")
        question.refuse_options_of_top()
        return question

    @classmethod
    def read(cls, blueprint: Blueprint, question: Question, dataset: Dataset) -> Candidates:
        """The question's candidates, with a data set that has any new nodes among them."""
        return read_candidates(question.candidates, blueprint, dataset, question.at)

    @cached_property
    def period(self) -> np.ndarray:
        """The first part in which each unit exists."""
        return self.dataset.period.get(self.name, np.zeros_like(self.target.part))

    @cached_property
    def times(self) -> np.ndarray | None:
        """Each unit's time, under a time split."""
        return self.dataset.times.get(self.name) if self.dataset.period else None

    @property
    def watched(self) -> str:
        """The figure of `validation` that picks the best epoch."""
        return self.metric if self.settings.stop_on == "metric" else str(self.settings.stop_on)

    def notes(self) -> list[str]:
        """Lines for the user, before training."""
        return []

    def baseline_answers(self, part: int) -> np.ndarray:
        """`baseline` on the scale of a model's answers."""
        return self.baseline(part)

    def tested(self, network: "Network") -> pa.Table | None:
        """The rows of the test part in the table of predictions, if that has one for each unit."""
        return None

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Set what a new `Model` takes from the training labels."""

    def training_graph(self) -> Visible:
        """Every row that some step of training may show."""
        return self.existing(TRAIN)

    def training_rows(self, name: str) -> np.ndarray:
        """The rows of a type whose features stand for those that training reads."""
        return self.units(TRAIN) if name == self.name else self.existing(TRAIN).rows(name)

    def handed_out(self) -> tuple[Visible, dict[str, Any]]:
        """The graph and the split of `load_data`."""
        split = {name: np.flatnonzero(self.target.part == part) for name, part in PARTS.items()}
        return Visible(self.dataset, self.schema), split

    def sampled(self, whole: Batch, asked: np.ndarray, drawing: "Drawing") -> Batch:
        """The step that asks about some rows of `whole`, on a sample of the graph around them."""
        return drawing.batch(whole, asked, self.name)

    def scoring_bytes(self, visible: Visible) -> int:
        """What a step's head holds for all nodes, beside what it holds for each candidate."""
        return 0

    def validation(self, network: nn.Module) -> Metrics:
        """What is watched after each epoch: the loss and, if that is finite, the metrics."""
        if not (batches := self.held_out(VALID)):
            return {}
        y = answers(network, batches)
        if not np.isfinite(loss := self.loss(y, truth_of(batches)).item()):
            return {"loss": loss}
        self.calibrate(y.cpu().numpy())
        return {"loss": loss, **self.measure(y.cpu().numpy(), VALID)}

    def ranked(self, network: nn.Module, part: int) -> Metrics:
        """Any metrics that need more of a network than its answers to `held_out(part)`."""
        return {}

    def beside(self, baseline: dict[str, Any]) -> dict[str, Any]:
        """What `metrics.json` holds beside the model's scores, given the trivial baseline's."""
        return {"baseline": baseline}

    def narrowed(self, batch: Batch, rows: np.ndarray) -> Batch:
        """Some of a step's rows, as one rank's share. Only a task without samples needs this."""
        raise NotImplementedError

    def calibrate(self, y: np.ndarray) -> None:  # noqa: B027
        """Choose what turns scores into predictions, from the answers to the validation part."""

    def held_out(self, part: int) -> list[Batch]:
        """The batches that score VALID or TEST. They show what the earlier parts hold."""
        if part not in self._held_out:
            self._held_out[part] = self._hold_out(part) if len(self.units(part)) else []
        return self._held_out[part]

    def units(self, part: int) -> np.ndarray:
        return np.flatnonzero((self.target.part == part) & (self.period <= part))

    @cached_property
    def fed_as(self) -> np.ndarray:
        """The part as which each timed unit is fed in, or not."""
        part, withheld = self.target.part, self.target.withheld
        return part if withheld is None else np.where(withheld & (part >= TRAIN), TEST, part)

    def teaching(self, units: np.ndarray) -> Batch:
        """One batch that asks about these training units, for inputs along paths to learn from."""
        return self.asking(self.existing(TRAIN), units)

    def first_hidden(self, part: int) -> int:
        """The first part of which timed examples are fed nothing.

        If the test part comes after the others, each is fed all that was known, as in use.
        """
        return part + (part == TRAIN or self.dataset.fitted.get("in_order", False))

    def existing(self, part: int) -> Visible:
        part = part if self.dataset.period else TRAIN
        if part not in self._existing:
            self._existing[part] = existing_in(part, self.dataset, self.schema)
        return self._existing[part]

    def deal(
        self, units: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, tuple[float, float] | None]:
        """Deal training units into those that a step shows and those that it asks about.

        Copies of a link stay together. Under a time split, the step asks about a stretch of time,
        which is also returned, and shows what came before: just as the held-out parts do.
        """
        group = np.arange(len(units)) if self.target.group is None else self.target.group[units]
        _, group = np.unique(group, return_inverse=True)
        count = int(group.max()) + 1
        asked = max(1, round(count * (1 - self.feed)))
        if self.times is None or not self.feed:
            hidden = (rng.permutation(count) < asked)[group]
            return units[~hidden], units[hidden], None
        time = np.full(count, np.inf)
        np.minimum.at(time, group, np.nan_to_num(self.times[units], nan=-np.inf))
        first = int(rng.integers(count - asked // 4))
        start, end = np.sort(time)[[first, min(first + asked, count) - 1]]
        time = time[group]
        return units[time < start], units[(time >= start) & (time <= end)], (start, end)

    def timed_edges(self, visible: Visible) -> dict[str, np.ndarray]:
        """The visible rows of each edge type that a time split cuts by a time of its own."""
        timed = self.dataset.times if self.dataset.period else ()
        return {name: visible.rows(name) for name in timed if name in self.dataset.edges}


@torch.no_grad()
def answers(network: nn.Module, batches: Sequence[Batch]) -> Tensor:
    network.eval()
    return torch.cat([network(batch) for batch in batches])


def truth_of(batches: Sequence[Batch]) -> np.ndarray:
    return np.concatenate([batch.truth for batch in batches])
