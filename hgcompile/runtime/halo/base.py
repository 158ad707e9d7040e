"""What every generated `Halo` shares: its matrices, its energy, and what is known of its steps."""

from collections.abc import Mapping
from math import prod
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..checks import as_count, as_weight
from ..graph.base import GraphLike
from ..graph.keying import is_timed
from ..modes import is_traced, is_watched, widened, without_autocast
from ..module import Channels, RowWeights, SchemaModule, copy_state
from ..wiring import HaloWiring, SlotPair
from .descent import Descent, Values
from .solvers import at_root, conjugate_gradients, largest_eigenvalue
from .terms import Forces, Matrices


class BaseHalo(SchemaModule):
    """It computes in at least float32, under autocast too: degrees overflow half precision."""

    wiring: ClassVar[HaloWiring]

    def __init__(
        self,
        channels: Channels,
        *,
        steps: int = 8,
        lam: float = 1.0,
        alpha: float | str = 1.0,
        prox: str | None = "relu",
        recompute: bool = False,
    ) -> None:
        lam = as_weight("lam", lam, "a number from 0", zero=True)
        if not (isinstance(alpha, str) and alpha == "safe"):
            alpha = as_weight("alpha", alpha, "a positive number or 'safe'", zero=False)
        if prox not in ("relu", None):
            raise ValueError(f"prox is {prox!r}; use 'relu' or None")
        widths = self.widths_of("channels", channels, self.wiring.node_types)
        super().__init__(widths)
        self.channels = widths
        self.steps = as_count("steps", steps)
        self.lam = lam
        self.alpha = alpha
        self.prox = prox
        self.recompute = recompute
        slots = self.wiring.edge_types
        self.compatibility = nn.ParameterList(
            torch.empty(widths[slots[e][p]], widths[slots[e][q]]) for e, p, q in self.wiring.learned
        )
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"steps={self.steps}, lam={self.lam}, alpha={self.alpha!r}, prox={self.prox!r}"

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start each H at `0.5 I`, plus noise whose spectral norm is about 0.1."""
        for matrix in self.compatibility:
            matrix.normal_(std=0.05 * max(*matrix.shape, 1) ** -0.5)
            matrix.diagonal().add_(0.5)

    def compatibility_weights(self) -> dict[SlotPair, Tensor]:
        """Each H itself, by `(edge, p, q)`: `[channels of slot p, channels of slot q]`."""
        return dict(zip(self.wiring.learned, self.compatibility, strict=True))

    def compatibility_state(self) -> dict[SlotPair, Tensor]:
        """A copy of each H."""
        return {pair: h.detach().clone() for pair, h in self.compatibility_weights().items()}

    def load_compatibility_state(self, state: Mapping[SlotPair, Tensor]) -> None:
        """Set the matrices that `state` names, and leave the rest."""
        copy_state(self.compatibility_weights(), state)

    def energy(
        self, y_dict: Values, f_dict: Values, graph: GraphLike, *, row_weights: RowWeights = None
    ) -> Tensor:
        """`1/2 sum |y - f|^2 + lam/2 sum_rows sum_(p != q) |y[row[p]] H_pq - y[row[q]]|^2`"""
        tensors = self._tensors_of(graph)
        y = _widened(self.checked("y_dict", y_dict, self.channels, tensors))
        f = _widened(self.checked("f_dict", f_dict, self.channels, tensors))
        total = torch.stack([(y[node] - f[node]).square().sum() for node in y]).sum()
        weights, h = self._row_weights(row_weights, tensors), self.compatibility_weights()
        with without_autocast(total.device):
            for (edge, p, q), learned in self.wiring.tied.items():
                slots, index = self.wiring.edge_types[edge], tensors[f"edges:{edge}"]
                mapped = y[slots[p]] @ h[learned].to(total.dtype)
                gaps = mapped.index_select(0, index[p]) - y[slots[q]].index_select(0, index[q])
                terms = gaps.square().sum(1) * weights[edge] if edge in weights else gaps.square()
                total = total + self.lam * terms.sum().to(total.dtype)
        return total / 2

    def solve(
        self, f_dict: Values, graph: GraphLike, *, row_weights: RowWeights = None
    ) -> dict[str, Tensor]:
        """The energy's minimiser, which the steps approach when `prox=None`. It has gradients."""
        f, g = self.bind(f_dict, graph, row_weights, dtype=torch.float64)
        force = g.linear(_of_an_energy(self.force(g.y, g.matrices, self.lam)))
        shapes = {node: tuple(values.shape) for node, values in f.items()}
        diagonal = _flat({n: (1 + self.lam * g.degree[n]).expand(shapes[n]) for n in f})

        def hessian(y: Tensor) -> Tensor:
            return diagonal * y - _flat(force(_shaped(y, shapes)))

        def solve(b: Tensor) -> Tensor:
            return conjugate_gradients(hessian, b, diagonal)

        b = _flat(f).double()
        root = solve(b)
        y = _shaped(at_root(root, hessian(root) - b, solve), shapes)
        return {node: y[node].to(f[node].dtype) for node in f}

    @torch.no_grad()
    def step_bound(self, graph: GraphLike, *, row_weights: RowWeights = None) -> float:
        """Every `alpha` below this lowers the energy on `graph` (Theorem 2.1 of the supplement).

        It is `(2 + 2 lam d) / (1 + lam (d + max(sigma, 0)))`, where `d` is the least degree and
        `sigma` the largest eigenvalue of the paper's `Q - P`. With self-loops `sigma` can be
        negative, and the bound as printed is then unsafe.
        """
        tensors = self._tensors_of(graph, self.wiring)
        g = Descent(self, tensors, (), torch.float64, self._row_weights(row_weights, tensors))
        force = g.linear(_of_an_energy(self.force(g.y, g.matrices, 1.0)))
        shapes = {node: (len(g.degree[node]), width) for node, width in self.channels.items()}
        degrees, size = _flat(g.degree), sum(map(prod, shapes.values()))
        if size == 0:
            return 2.0
        generator = torch.Generator().manual_seed(0)
        start = torch.randn(size, dtype=torch.float64, generator=generator).to(degrees.device)
        sigma = largest_eigenvalue(lambda y: -_flat(force(_shaped(y, shapes))), start)
        least = float(degrees.min())
        return (2 + 2 * self.lam * least) / (1 + self.lam * (least + max(sigma, 0)))

    def force(
        self, y: Mapping[str, str], matrices: Mapping[str, Matrices], lam: float | Tensor
    ) -> Forces:
        raise NotImplementedError

    def bind(
        self,
        f_dict: Values,
        graph: GraphLike,
        row_weights: RowWeights = None,
        *,
        dtype: torch.dtype | None = None,
    ) -> tuple[dict[str, Tensor], Descent]:
        """The checked inputs, and the matrices and degrees of `graph`, in at least float32."""
        tensors = self._tensors_of(graph, self.wiring)
        f = self.checked("f_dict", f_dict, self.channels, tensors)
        dtype = dtype or torch.promote_types(f[self.wiring.node_types[0]].dtype, torch.float32)
        weights = self._row_weights(row_weights, tensors)
        return f, Descent(self, tensors, f.values(), dtype, weights)

    def step_size(self) -> float | Tensor:
        """Any step below `2 / (1 + h)^2` descends, with `h` the largest spectral norm of an H."""
        if not isinstance(self.alpha, str):
            return self.alpha
        norms = [torch.linalg.svdvals(widened(h))[0] for h in self.compatibility if h.numel()]
        return 1.9 / (1 + torch.stack(norms).max()) ** 2 if norms else 1.9

    def _row_weights(self, row_weights: RowWeights, tensors: Values) -> dict[str, Tensor]:
        """Signs are checked where that neither waits for a device nor stops a tracer."""
        weights = self.checked_weights(row_weights, tensors)
        for name, w in weights.items():
            if not (is_traced() or is_watched()) and w.is_cpu and (w < 0).any():
                raise ValueError(
                    f"row_weights[{name!r}] holds {float(w.detach().min()):g}, which would make a "
                    "degree meaningless; give weights from 0, as exp or softplus does"
                )
        return weights

    def _tensors_of(self, graph: GraphLike, wiring: HaloWiring | None = None) -> Values:
        tensors = self.graph_class.tensors_for(graph, wiring)
        if is_timed(tensors):
            raise ValueError(
                "HALO's energy has no direction, so Halo cannot be causal and takes no graph with "
                "`times`; give it the graph as it stood at one time, without them"
            )
        return tensors


def _of_an_energy(force: Forces) -> Forces:
    """`force`, if it is symmetric, as conjugate gradients and Lanczos' method assume."""
    totals: dict[SlotPair, Tensor] = {}
    for terms in force.values():
        for pair, _, matrix in terms:
            totals[pair] = matrix.detach() + totals.get(pair, 0)
    for (edge, p, q), matrix in totals.items():
        back = totals[edge, q, p].T if (edge, q, p) in totals else 0
        if (matrix - back).norm() > 1e-6 * matrix.norm():
            raise ValueError(
                f"this force is the gradient of no energy: in {edge!r}, the matrix from slot {q} "
                f"to slot {p} is not the transpose of the one back. Only `forward` can take it"
            )
    return force


def _widened(values: Values) -> dict[str, Tensor]:
    return {node: widened(y) for node, y in values.items()}


def _flat(values: Values) -> Tensor:
    return torch.cat([y.flatten() for y in values.values()])


def _shaped(flat: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    parts = flat.split([prod(shape) for shape in shapes.values()])
    return {node: part.view(shapes[node]) for node, part in zip(shapes, parts, strict=True)}
