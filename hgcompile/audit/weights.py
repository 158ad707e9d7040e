"""Which operators carry the weight of a trained model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.wording import display

TOP = 10


def weight_shares(model: nn.Module, schema: Schema) -> list[dict[str, Any]]:
    """For each layer and each `Halo` of a model: its largest shares of squared weight."""
    numbers = {name: number for number, name in enumerate(schema.types)}
    modules = []
    module: Any
    for path, module in model.named_modules():
        is_halo = hasattr(module, "compatibility_state")
        if not is_halo and not hasattr(module, "operator_state"):
            continue
        shares = _shares(module.compatibility_state() if is_halo else module.operator_state())
        operators = []
        for (name, *rest), share in shares.most_common(TOP):
            entry = _matrix(schema, name, *rest) if is_halo else _operator(numbers, name, *rest)
            operators.append({**entry, "share": share})
        title = f"{path} ({type(module).__name__})"
        modules.append({"name": title, "isHalo": is_halo, "operators": operators})
    return modules


def _shares(state: Mapping[Any, Tensor]) -> Counter[Any]:
    squares = {
        key: float(weight.detach().double().nan_to_num(0, 0, 0).square().sum())
        for key, weight in state.items()
        if key[0] is not None  # Biases have no source.
    }
    total = sum(squares.values()) or 1
    return Counter({key: square / total for key, square in squares.items()})


def _operator(
    numbers: Mapping[str, int], source: str, target: str | None, signature: str
) -> dict[str, Any]:
    if target is None:
        return {"text": f"{display(source)} → the whole graph", "code": signature}
    text = f"{display(source)} → {display(target)}"
    return {"text": text, "code": signature, "opens": [numbers[source], numbers[target]]}


def _matrix(schema: Schema, edge: str, p: int, q: int) -> dict[str, Any]:
    slots = schema.types[edge].roles or schema.types[edge].slots
    text = f"{display(edge)}: {display(slots[p])} → {display(slots[q])}"
    return {"text": text, "code": f"({p}, {q})"}
