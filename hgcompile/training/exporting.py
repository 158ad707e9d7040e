"""A run's model as a `torch.export` program, which needs nothing but torch."""

import io
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shapes_config

from hgcompile.training import folder as files
from hgcompile.training.run import Location, Run

SPARSE_PARTS = ("starts", "columns", "values")


def flatten(arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """A model's arguments as one dictionary of tensors, with keys like `x_dict/author`."""
    flat = {}
    for name, value in arguments.items():
        value = value.tensors() if hasattr(value, "tensors") else value
        entries = value.items() if isinstance(value, Mapping) else [(None, value)]
        for key, entry in entries:
            path = name if key is None else f"{name}/{key}"
            if isinstance(entry, Tensor):
                flat[path] = entry
            else:
                flat |= {f"{part}:{path}": getattr(entry, part) for part in SPARSE_PARTS}
    return {path: flat[path].clone() for path in sorted(flat)}


class Flat(nn.Module):
    """The model, called with the dictionary that `flatten` makes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        arguments: dict[str, Any] = {"x_dict": {}}
        for path in inputs:
            value: Any = inputs[path]
            part, _, rest = path.partition(":")
            if part == SPARSE_PARTS[0]:
                path, value = rest, tuple(inputs[f"{p}:{rest}"] for p in SPARSE_PARTS)
            elif part in SPARSE_PARTS:
                continue
            name, slash, key = path.partition("/")
            arguments[name] = {**arguments.get(name, {}), key: value} if slash else value
        y: Tensor = self.model(**arguments)
        return y


def exported(run: Run, inputs: dict[str, Tensor]) -> ExportedProgram:
    """Every size that the weights do not fix stays free, even one that is 0 or 1 in `inputs`."""
    model = Flat(deepcopy(run.model).requires_grad_(False))
    free = {path: dict.fromkeys(range(tensor.dim()), Dim.AUTO) for path, tensor in inputs.items()}
    with shapes_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(model.eval(), (inputs,), dynamic_shapes=(free,))
    program.example_inputs = None  # They would put the user's data in the file.
    return program


def export_run(run: Run, out: Path, *, data: Location | None, inputs: Path | None) -> None:
    flat = flatten(run.inputs(data=data))
    torch.export.save(exported(run, flat), buffer := io.BytesIO())
    files.write_bytes(out, buffer.getvalue())
    if inputs is not None:
        files.write_tensors(inputs, flat)
