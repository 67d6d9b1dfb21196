"""The kernel behind nonzero and repeat_interleave, at sizes that threads share."""

import jax
import numpy as np
import pytest
from compiled_programs import kernels
from kernel_cases import same_at_every_level

import jax_maskops as mo

OPTIONS = {"mode": "drop", "implementation": "ffi"}
SURPLUS = pytest.mark.parametrize("surplus", [-1_003, 0, 300_001])


@SURPLUS
@pytest.mark.parametrize("density", [0.02, 0.12, 0.6, 1])
def test_masks(density, surplus):
    mask = np.random.default_rng(0).random(600_011) < density
    (expected,) = np.nonzero(mask)
    size = len(expected) + surplus

    def listed(mask):
        return mo.nonzero(mask, size=size, **OPTIONS)[:, 0]

    assert kernels(jax.jit(listed).lower(mask).as_text()) == ["list_cells"]
    padded = np.concatenate([expected, np.full(max(surplus, 0), len(mask))])
    assert np.array_equal(same_at_every_level(listed, mask), padded[:size])


@SURPLUS
@pytest.mark.parametrize("most", [2, 9, 30])
def test_counts(most, surplus):
    repeats = np.random.default_rng(0).integers(-1, most, (2, 100_003), np.int32)
    repeats[1] = repeats[0, ::-1]
    x = np.arange(1, 100_004)
    size = repeats[0].clip(0).sum() + surplus
    found = jax.vmap(lambda own: mo.repeat_interleave(x, own, output_size=size, **OPTIONS))(repeats)
    for row, own in zip(found, repeats, strict=True):
        assert np.array_equal(row, np.pad(np.repeat(x, own.clip(0)), (0, max(surplus, 0)))[:size])
