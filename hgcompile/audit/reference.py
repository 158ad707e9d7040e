"""What a layer and HALO compute, written to be obvious rather than fast.

It reads only signatures and weights, and shares no code with the compiler or with what it emits.
Everything here is differentiable. Time and memory grow with source rows times target rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, permutations

import torch
from torch import Tensor
from torch.autograd.functional import hessian, vjp

from hgcompile.audit.samples import Sample

OperatorKey = tuple[str | None, str | None, str]  # A bias has no source; a readout no target.
CompatibilityKey = tuple[str, int, int]
States = Mapping[str, Tensor]


def layer_output(
    state: Mapping[OperatorKey, Tensor],
    x_dict: States,
    sample: Sample,
    pool: str | Mapping[str, str],
    row_weights: States | None = None,
) -> dict[str | None, Tensor]:
    """The sum of the operators and biases of an `operator_state()`, for each target in it."""
    y_dict: dict[str | None, Tensor] = {}
    for (source, target, signature), weight in state.items():
        left, right = signature.split("->")
        if source is None:
            ways = readings(right, "", sample.orders(target))
            y = torch.stack([on_diagonal(way, sample.rows(target)) for way in ways]).sum(0)
            y = y[:, None] * weight
        elif is_identity(source, target, signature):  # Repeated rows stay apart.
            y = x_dict[source] @ weight
        else:  # A source row is pooled under each reading, and each of a target row's is added.
            lefts = readings(left, right, sample.orders(source))
            x, w = x_dict[source].repeat(len(lefts), 1), (row_weights or {}).get(source)
            w = x.new_ones(len(x)) if w is None else w.repeat(len(lefts))
            how = pool if isinstance(pool, str) else pool.get(source, "mean")
            found = (
                torch.cat([matches(source, target, one, way, sample) for one in lefts], dim=1)
                for way in readings(right, left, sample.orders(target))
            )
            y = torch.stack([_pooled(some, x, w, how) for some in found]).sum(0) @ weight
        y_dict[target] = y_dict.get(target, 0) + y
    return y_dict


def is_identity(source: str, target: str | None, signature: str) -> bool:
    left, right = signature.split("->")
    return source == target and left == right and len(set(left)) == len(left)


def readings(letters: str, other_side: str, orders: Iterable[Sequence[int]]) -> list[str]:
    """The ways to lay one side of a signature over a stored row: one, unless its type is unordered.

    Two ways are the same if they tie the same slots and put each shared letter in the same slots.
    """
    distinct = {}
    for order in orders:
        way = "".join(letters[slot] for slot in order)
        distinct[tuple(c if c in other_side else way.index(c) for c in way)] = way
    return list(distinct.values())


def matches(source: str, target: str | None, left: str, right: str, sample: Sample) -> Tensor:
    """`[target rows, source rows]`: true where the rows, as they are stored, fit `left->right`."""
    sources, targets = sample.rows(source), sample.rows(target)
    found = sample.graph_of(target)[:, None] == sample.graph_of(source)
    found &= on_diagonal(right, targets)[:, None] & on_diagonal(left, sources)
    if sample.times:
        found &= sample.time_of(target)[:, None] >= sample.time_of(source)
    for letter in set(left) & set(right):
        found &= targets[right.index(letter)][:, None] == sources[left.index(letter)]
    return found


def on_diagonal(letters: str, rows: Tensor) -> Tensor:
    """The rows whose slots are equal wherever a letter repeats."""
    selected = torch.ones(rows.shape[1], dtype=torch.bool)
    for i, j in combinations(range(len(letters)), 2):
        if letters[i] == letters[j]:
            selected &= rows[i] == rows[j]
    return selected


def _pooled(found: Tensor, x: Tensor, weights: Tensor, pool: str) -> Tensor:
    if pool == "max" and len(x):
        largest = torch.where(found[:, :, None], x, -torch.inf).amax(dim=1)
        return torch.where(found.any(dim=1, keepdim=True), largest, 0)
    total, count = (found * weights) @ x, (found * weights).sum(dim=1, keepdim=True)
    if pool == "mean":
        return torch.where(count != 0, total / torch.where(count != 0, count, 1), 0)
    return total


def halo_terms(sample: Sample) -> Iterable[CompatibilityKey]:
    """Each edge type with each ordered pair of its slots."""
    for edge in sample.schema.edges:
        for p, q in permutations(range(len(edge.slots)), 2):
            yield edge.name, p, q


def halo_key(sample: Sample, edge: str, p: int, q: int) -> CompatibilityKey:
    """The matrix of a term. Terms that a swap turns into each other use that of the first."""
    return min((edge, order[p], order[q]) for order in sample.orders(edge))


def halo_energy(
    state: Mapping[CompatibilityKey, Tensor], y: States, f: States, sample: Sample, lam: float
) -> Tensor:
    """`1/2 sum_nodes |y - f|^2 + lam/2 sum_rows sum_(p != q) |y[row[p]] H_pq - y[row[q]]|^2`."""
    terms = [(y[name] - f[name]).square().sum() / 2 for name in sample.batch]
    for edge, p, q in halo_terms(sample):
        slots, rows = sample.schema.types[edge].slots, sample.rows(edge)
        matrix = state[halo_key(sample, edge, p, q)]
        mismatch = y[slots[p]][rows[p]] @ matrix - y[slots[q]][rows[q]]
        terms.append(lam / 2 * mismatch.square().sum())
    return torch.stack(terms).sum()


def halo_gradient(
    state: Mapping[CompatibilityKey, Tensor], y: States, f: States, sample: Sample, lam: float
) -> dict[str, Tensor]:
    def energy(*values: Tensor) -> Tensor:
        return halo_energy(state, dict(zip(y, values, strict=True)), f, sample, lam)

    is_tracked = any(value.requires_grad for part in (state, y, f) for value in part.values())
    _, gradients = vjp(energy, tuple(y.values()), create_graph=is_tracked)
    return dict(zip(y, gradients, strict=True))


def halo_step(
    state: Mapping[CompatibilityKey, Tensor],
    y: States,
    f: States,
    sample: Sample,
    lam: float,
    alpha: float | Tensor | States,
    prox: str | None,
) -> dict[str, Tensor]:
    """`y <- prox(y - alpha * gradient / (1 + lam * degree))`, with the gradient from autograd."""
    degree = {name: y[name].new_zeros(len(y[name])) for name in sample.batch}
    for edge, p, _ in halo_terms(sample):
        name = sample.schema.types[edge].slots[p]
        degree[name] += sample.rows(edge)[p].bincount(minlength=len(y[name]))
    gradient = halo_gradient(state, y, f, sample, lam)
    size = alpha if isinstance(alpha, Mapping) else dict.fromkeys(y, alpha)
    y = {n: y[n] - size[n] * gradient[n] / (1 + lam * degree[n][:, None]) for n in y}
    return {name: value.relu() if prox else value for name, value in y.items()}


def halo_minimiser(
    state: Mapping[CompatibilityKey, Tensor], f: States, sample: Sample, lam: float
) -> dict[str, Tensor]:
    """The energy is quadratic, with gradient `Hessian @ y - f`: one dense solve finds its least."""

    def unflatten(flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([value.numel() for value in f.values()])
        return {name: part.view_as(f[name]) for name, part in zip(f, parts, strict=True)}

    def energy(flat: Tensor) -> Tensor:
        return halo_energy(state, unflatten(flat), f, sample, lam)

    start = torch.cat([value.flatten() for value in f.values()])
    is_tracked = any(value.requires_grad for value in state.values())
    matrix = hessian(energy, start, create_graph=is_tracked, vectorize=True)
    return unflatten(torch.linalg.solve(matrix, start))
