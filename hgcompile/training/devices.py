"""A run's device. A run draws from its generator and the CPU's, and restores both."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

from hgcompile.errors import UserError


def device_named(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()  # Times need it; mps lacks it.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        raise UserError(f"the device {str(name)!r} cannot be used ({reason}); use cpu") from None
    return device


def own_draws(device: torch.device) -> AbstractContextManager[None]:
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


def seed_draws(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def saved_draws(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_draws(states: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def device_of(module: torch.nn.Module) -> torch.device:
    return next(module.parameters(), torch.empty(0)).device
