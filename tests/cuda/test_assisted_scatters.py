"""A GPU's default routes on which XLA scatters, once a kernel has looked at the indices.

They run on a GPU or under the emulator.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

TERMS = 70_001  # a long sum


def run_with(kernel, function, *arguments):
    """The result, from a program that calls this kernel and no other."""
    program = jax.jit(mo.options(mode="drop")(function)).lower(*arguments)
    called = set(re.findall(r"custom_call @maskops_(?:emulated_)?(\w+)", program.as_text()))
    assert called == {kernel}
    return np.asarray(program.compile()(*arguments))


@pytest.mark.parametrize("rows", [1, 7, 3_000, 400_000])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "complex64"])
def test_the_last_of_many_writers_wins(rows, dtype):
    rng = np.random.default_rng(0)
    ids = rng.integers(-rows - 1, rows + 1, 5_000, np.int32)
    ids[rng.random(ids.size) < 0.2] = rows // 2
    x, source = np.zeros((rows, 3), dtype), rng.integers(1, 200, (ids.size, 3)).astype(dtype)
    got = run_with("superseded", lambda x, i, v: mo.at(x)[i].set(v), x, ids, source)
    kept = (ids >= -rows) & (ids < rows)
    x[ids[kept]] = source[kept]
    assert np.array_equal(got, x)


@pytest.mark.parametrize(
    "index",
    [
        lambda i, j: np.s_[i, :, j],
        lambda i, j: np.s_[1::2, i, ::-3],
        lambda i, j: np.s_[i[:40, None], 2:, j[None, :30]],
    ],
)
def test_writers_are_rivals_only_if_every_index_agrees(index):
    rng = np.random.default_rng(1)
    x, (i, j) = np.zeros((9, 9, 9), np.float32), rng.integers(0, 9, (2, 1_000), np.int32)
    source = rng.random(x[index(i, j)].shape, np.float32)
    got = run_with("superseded", lambda x, i, j, v: mo.at(x)[index(i, j)].set(v), x, i, j, source)
    x[index(i, j)] = source
    assert np.array_equal(got, x)


@pytest.mark.parametrize("broadcast", [False, True])
def test_each_column_elects_its_own_writers(broadcast):
    rng = np.random.default_rng(2)
    x, source = np.zeros((50, 6), np.float32), rng.random((900, 6), np.float32)
    ids = rng.integers(0, 50, (900, 1 if broadcast else 6), np.int32)

    def write(x, ids, source):
        return mo.scatter(x, 0, jnp.broadcast_to(ids, source.shape), source)

    got = run_with("superseded", write, x, ids, source)
    np.put_along_axis(x, np.broadcast_to(ids, source.shape), source, 0)
    assert np.array_equal(got, x)


def spread_ids(rng, spread, bound):
    ids = rng.integers(-bound - 1, bound + 1, TERMS, np.int32)
    if spread == "few":
        return ids % 30
    return np.sort(ids) if spread == "sorted" else np.where(rng.random(TERMS) < 0.6, -5, ids)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("spread", ["few", "sorted", "hot"])
def test_a_split_sum_adds_every_term_once(spread, axis):
    rng, bound = np.random.default_rng(3), 500
    ids = spread_ids(rng, spread, bound)
    x, source = (rng.integers(-8, 9, (n, 4)).astype(np.float32) for n in (bound, TERMS))

    def add(x, ids, source):
        return mo.at(x)[(slice(None),) * axis + (ids,)].add(2 * source)

    got = run_with("split_long_sums", add, x.swapaxes(0, axis), ids, source.swapaxes(0, axis))
    kept = (ids >= -bound) & (ids < bound)
    np.add.at(x, ids[kept], 2 * source[kept])
    assert np.array_equal(got, x.swapaxes(0, axis))


def test_a_split_sum_does_not_stall_and_leaves_other_cells_alone():
    count = 1 << 20
    x = np.array([[0.0] * 4, [-0.0, 0.0, 1e-42, np.inf]], np.float32)
    ids, ones = np.zeros(count, np.int32), np.ones((count, 4), np.float32)
    got = run_with("split_long_sums", lambda x, i, v: mo.index_add(x, 0, i, v * 0.1), x, ids, ones)
    np.testing.assert_allclose(got[0], 0.1 * count, 1e-4)  # one scatter is off by 1%
    assert got[1].tobytes() == x[1].tobytes()
