"""What torch is doing around a call. Private calls stand here alone, each with a safe fallback."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

_is_transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_untransformed = getattr(torch._C, "_DisableFuncTorch", nullcontext)


def is_transformed() -> bool:
    """Whether a transform of `torch.func` is running."""
    return bool(_is_transformed())


def is_traced() -> bool:
    """Under `torch.compile`, `torch.export` and `torch.func`, only torch's own calls will do."""
    return torch.compiler.is_compiling() or _is_transformed()


def is_plain(x: Tensor) -> bool:
    """Whether a hand-written kernel may run: nothing traces it, and nothing changes its dtype."""
    return not is_traced() and not torch.is_autocast_enabled(x.device.type)


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32, as long sums need."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_autocast(device: torch.device) -> torch.autocast | nullcontext[None]:
    is_on = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


@contextmanager
def lasting() -> Iterator[None]:
    """Tensors made here outlive any inference mode or `torch.func` transform around the call."""
    with torch.inference_mode(False), _untransformed():
        yield
