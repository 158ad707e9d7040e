"""The private calls of torch that tell when the fast kernels may run."""

import runpy
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from hgcompile.runtime import modes


def test_this_torch_has_every_private_call_and_each_still_answers():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        runpy.run_path(modes.__file__)
    seen = []

    def look(x):
        seen.append((modes.is_traced(), modes.is_watched()))
        return x

    for wrapped in (look, torch.func.vmap(look), make_fx(look)):
        wrapped(torch.ones(2))
    assert seen[:2] == [(False, False), (True, False)] and seen[2][1]

    module = torch.nn.Identity()
    assert not modes.is_hooked(module)
    for register in (
        module.register_forward_hook,
        torch.nn.modules.module.register_module_forward_hook,
    ):
        with register(print):
            assert modes.is_hooked(module)


def test_the_user_is_told_of_one_that_is_gone(monkeypatch):
    monkeypatch.delattr(torch._C, "_are_functorch_transforms_active")
    with pytest.warns(UserWarning, match="has no torch._C._are_functorch.*upgrade hgcompile"):
        assert runpy.run_path(modes.__file__)["is_traced"]()
