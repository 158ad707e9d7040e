"""What the compiler and the training loop ask of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Schema
from hgcompile.blueprint.settings import Settings
from hgcompile.compiler.architecture import Architecture

# The states that training holds at its peak for each node, in one layer. Like each family's own
# factors, `benchmarks/scale.py estimate` compares it with a run.
NODE_STATES = 7


@dataclass(frozen=True)
class Family(ABC):
    """A kind of model with one choice of settings.

    `depth_needed` takes the settings as the user wrote them. The rest need those of `for_task`.
    """

    settings: Settings

    title: ClassVar[str]
    template: ClassVar[str]
    depth_key: ClassVar[str]  # The setting that decides how far the model sees.
    plots: ClassVar[tuple[str, ...]] = ()  # The pictures of a run, beside its learning curve.

    @abstractmethod
    def plan(self, blueprint: Blueprint) -> Architecture:
        """The types that get a first state, the layers, and the head."""

    @abstractmethod
    def imports(self, plan: Architecture) -> set[str]:
        """The names that the template uses, beside the layers' classes and those of the head."""

    def context(self, schema: Schema) -> dict[str, Any]:
        """What the template needs beside the settings and the plan."""
        return {}

    def hops(self, plan: Architecture) -> int:
        """How many edges away a row can still change a state."""
        depth: int = getattr(self.settings, self.depth_key)
        return depth

    def depth_needed(self, hops: int, is_node: bool) -> int:
        """The least value of `depth_key` with which a type this far away reaches the target."""
        return hops

    @property
    def pools_everything(self) -> bool:
        """Whether a state depends on rows at any distance, so that a sample cannot give it."""
        return False

    @property
    def is_causal(self) -> bool:
        """Whether it keeps each row of a graph with times from reading later ones."""
        return False

    @abstractmethod
    def states_held(self, nodes: int, edges: int) -> float:
        """The states, of `width` channels each, that a step of training holds at its peak."""

    def check_widths(self, blueprint: Blueprint, widths: Mapping[str, int]) -> None:  # noqa: B027
        """Raise if the model cannot take features and, for the target, labels of these widths."""

    def optimizer_options(self, parameter: str) -> dict[str, float]:
        """Where Adam treats the parameter of this name otherwise than the settings say."""
        return {}

    def search(self) -> dict[str, tuple[Any, ...]]:
        """The values that `tune` tries for this family's own settings."""
        return {}

    def remedies(self) -> list[str]:
        """What to try when training diverges, the likeliest first."""
        return [f"lower `lr` (now {self.settings.lr:g})"]
