"""What a GPU user gets without CUDA kernels that the card can run. Lowering needs no GPU."""

import functools
import types

import jax
import numpy as np
import pytest

import jax_maskops as mo
from jax_maskops._lowering import backends


@pytest.fixture(autouse=True)
def without_module(monkeypatch):
    monkeypatch.delitem(backends.BACKENDS, "cuda", raising=False)
    backends.warn_of_plain_jax.cache_clear()
    backends.why_no_cuda.cache_clear()
    yield
    backends.why_no_cuda.cache_clear()


def lowered(function, platform="cuda", **options):
    call = functools.partial(function, num_segments=3, mode="drop", **options)
    traced = jax.jit(call).trace(np.ones(5, np.float32), np.zeros(5, np.int32))
    return traced.lower(lowering_platforms=(platform,)).as_text()


def test_plain_jax_and_one_hint():
    with pytest.warns(UserWarning, match="MASKOPS_CUDA=ON") as hints:
        programs = [lowered(function) for function in (mo.segment_sum, mo.segment_max)]
    assert len(hints) == 1
    assert all("stablehlo.scatter" in text and "custom_call" not in text for text in programs)


def test_a_card_that_the_kernels_cannot_serve_gets_plain_jax_and_one_hint(monkeypatch):
    module = types.SimpleNamespace(
        handlers={"scatter": None}, why_unusable=lambda ordinals: f"no image for {ordinals}"
    )
    card = types.SimpleNamespace(local_hardware_id=3)
    monkeypatch.setitem(backends.BACKENDS, "cuda", backends.Backend("maskops_", module))
    monkeypatch.setattr(backends, "local_devices", lambda platform: [card])
    with pytest.warns(UserWarning, match=r"no image for \[3\]; .*CUDAARCHS=native") as hints:
        programs = [lowered(function) for function in (mo.segment_mean, mo.segment_prod)]
    assert len(hints) == 1
    assert all("stablehlo.scatter" in text and "custom_call" not in text for text in programs)


def test_no_hint_unless_the_kernels_were_wanted(recwarn):
    lowered(mo.segment_sum, implementation="xla")
    lowered(mo.segment_sum, "cpu")
    lowered(mo.segment_sum, "tpu")
    assert not [hint for hint in recwarn if "CUDA" in str(hint.message)]


def test_forcing_the_kernels_is_an_error():
    with pytest.raises(NotImplementedError, match="no kernels for CUDA in this installation"):
        lowered(mo.segment_sum, implementation="ffi")
