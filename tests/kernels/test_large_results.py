"""Results that are written past the caches, which needs memory that has been used before."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import assert_same_bits, runs_cuda_kernels

import jax_maskops as mo
from jax_maskops import _cpu

ELEMENTS = 5_300_000  # just over 20 MiB of float32


def largest_and_gradient(x, ids, weights):
    def largest(x):
        return mo.gather_segment_reduce(x, ids[::-1], ids, len(x), "amax", weights=weights)

    best, pull_back = jax.vjp(largest, x)
    return best, pull_back(jnp.full_like(x, 720))[0]


# name: (width, function of x, ids of its rows and a mask of its cells)
CASES = {
    "fill": (101, lambda x, ids, mask: mo.masked_fill(x, mask, -1)),
    "fill of rows": (101, lambda x, ids, mask: mo.masked_fill(x, mask[:, :1], x[0])),
    "cells in": (101, lambda x, ids, mask: mo.masked_scatter(x, mask, x[: len(x) // 3])),
    "rows in": (101, lambda x, ids, mask: mo.at(x)[mask[:, 0]].set(x[: len(x) // 3])),
    "rows out": (101, lambda x, ids, mask: mo.at(x)[mask[:, 0]].get(len(x))),
    "copy of x": (101, lambda x, ids, mask: mo.index_fill(x, 0, ids[:300], -1)),
    "read": (17, lambda x, ids, mask: mo.index_select(x, 0, ids)),
    "read of long rows": (5_001, lambda x, ids, mask: mo.index_select(x, 0, ids)),
    "ties": (
        33,
        lambda x, ids, mask: jax.grad(lambda x: 720 * mo.segment_max(x, ids, len(x)).sum())(x),
    ),
    "messages": (208, lambda x, ids, mask: mo.gather_segment_sum(x, ids[::-1], ids, len(x))),
    "ties of messages": (48, lambda x, ids, mask: largest_and_gradient(x, ids, mask[:, 0] + 1.0)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_streamed_result_is_the_same_as_the_plain_one(name):
    if runs_cuda_kernels():
        pytest.skip("only the CPU streams")
    (width, function), rng = CASES[name], np.random.default_rng(0)
    rows = ELEMENTS // width
    x = rng.integers(4, size=(rows, width), dtype=np.int8).astype(np.float32)
    ids, mask = rng.integers(-3, rows + 3, rows, np.int32), rng.random(x.shape, np.float32) < 0.5

    expected = jax.jit(mo.options(mode="drop", implementation="xla")(function))(x, ids, mask)

    @jax.jit(donate_argnums=0, keep_unused=True)
    @mo.options(mode="drop", implementation="ffi")
    def into(used_memory, *arrays):
        return function(*arrays)

    chosen = _cpu.level()
    try:
        for level in _cpu.levels():
            _cpu.set_level(level)
            before = _cpu.streamed_results()
            found = into(jax.tree.map(lambda own: own + 7, expected), x, ids, mask)
            jax.tree.map(assert_same_bits, *jax.device_get((found, expected)))
            assert _cpu.streamed_results() > before
    finally:
        _cpu.set_level(chosen)
