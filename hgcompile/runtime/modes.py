"""What torch is doing around a call. Private calls stand here alone, each with a safe fallback."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

_is_transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_untransformed = getattr(torch._C, "_DisableFuncTorch", nullcontext)
_is_jit_tracing = getattr(getattr(torch, "jit", None), "is_tracing", lambda: False)
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 0)


def lacks_bags() -> bool:
    """Whether `embedding_bag` will not do. It has only a first, reverse derivative, which is too
    little for `torch.func`, and ONNX runs it as a loop over the bags."""
    return _is_transformed() or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export())


def is_traced() -> bool:
    """Under torch's compilers and tracers and `torch.func`, only torch's own calls will do."""
    return torch.compiler.is_compiling() or _is_transformed() or _is_jit_tracing()


def is_watched() -> bool:
    """Whether a tool such as `make_fx` records torch's calls. It would miss what C computes."""
    return _dispatch_modes() > 0 or _is_jit_tracing()


def is_autocast(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def is_plain(x: Tensor) -> bool:
    """Whether a hand-written kernel may run: nothing traces it, and nothing changes its dtype."""
    return not is_traced() and not is_autocast(x.device)


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32, as long sums need."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sent(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`, which need not wait for CUDA: it has copied memory that is not pinned by the
    time that the call returns."""
    is_safe = x.is_cpu and device.type in ("cuda", "meta") and not x.is_pinned()
    return x.to(device, non_blocking=is_safe)


def without_autocast(device: torch.device) -> torch.autocast | nullcontext[None]:
    return torch.autocast(device.type, enabled=False) if is_autocast(device) else nullcontext()


@contextmanager
def lasting() -> Iterator[None]:
    """Tensors made here outlive any inference mode or `torch.func` transform around the call."""
    with torch.inference_mode(False), _untransformed():
        yield
