"""Writing accumulators into the result, which narrow and strided rows do many at a time."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import assert_same_bits, random_bits, reaching, same_at_every_level

import jax_maskops as mo

FFI = {"implementation": "ffi"}


@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("cells", "strategy"), [(1_500, "tables"), (40_000, "sort")])
def test_means_of_every_narrow_width_leave_other_cells_as_they_are(dtype, cells, strategy):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(rng.choice(cells, 700, replace=False), 2)).astype(np.int32)
    widths = (1, 2, 3, 5, 8, 9, 15)
    xs = [random_bits(rng, (cells, width), dtype) for width in widths]
    data = [(rng.integers(-20, 20, (ids.size, width)) * 2).astype(dtype) for width in widths]

    def means(xs, ids, data):
        options = {"include_self": False, **FFI}
        return [
            mo.index_reduce(x, 0, ids, d, "mean", **options) for x, d in zip(xs, data, strict=True)
        ]

    with reaching(strategy):
        results = same_at_every_level(means, xs, ids, data)
    for got, x, updates in zip(results, xs, data, strict=True):
        totals, wanted = np.zeros(x.shape), x.copy()
        np.add.at(totals, ids, updates.astype(float))
        wanted[ids] = totals[ids] / 2
        assert_same_bits(got, wanted, x.shape)


@pytest.mark.parametrize("steps", [(1, 2), (1, -1), (-1, 1), (-2, -3)])
@pytest.mark.parametrize("width", [6, 3_300])
def test_rows_that_are_strided_or_run_backwards(steps, width):
    rng, ids = np.random.default_rng(0), np.int32([3, 0, 3, 1, 3])
    x = rng.integers(-9, 9, (4, 5, width)).astype(np.float16)
    index = slice(None, None, steps[0]), ids, slice(None, None, steps[1])
    updates = rng.integers(-9, 9, x[index].shape).astype(np.float16)

    def run(x, updates):
        def largest(x):
            return mo.at(x)[index].max(updates, **FFI)

        best, pull_back = jax.vjp(largest, x)
        return mo.at(x)[index].add(updates, **FFI), best, pull_back(jnp.full_like(x, 12))[0]

    with reaching("tables"):
        total, best, shares = same_at_every_level(run, x, updates)
    wanted_total, wanted_best = x.copy(), x.copy()
    np.add.at(wanted_total, index, updates)
    np.maximum.at(wanted_best, index, updates)
    ties = (x == wanted_best).astype(int)
    np.add.at(ties, index, updates == wanted_best[index])
    assert np.array_equal(total, wanted_total) and np.array_equal(best, wanted_best)
    assert np.array_equal(shares, (x == best) * 12 / ties)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32"])
def test_an_integer_mean_is_the_floor_even_just_beside_a_whole_number(dtype):
    low, high, count = np.iinfo(dtype).min, np.iinfo(dtype).max, (1 << 22) + 1
    common = np.array([low, high, low + 1, high - 1, high // 3], dtype)
    data = np.tile(common, (count, 1))
    data[0] = low + 1, high - 1, low, high, high // 3
    means = mo.segment_mean(data, np.zeros(count, np.int32), 1, **FFI)
    assert means.tolist() == [[low, high - 1, low, high - 1, high // 3]]


@pytest.mark.parametrize("share", [0, 0.95])  # of the updates that one cell gets
@pytest.mark.parametrize("width", [1, 3])
def test_a_large_table_is_counted_whoever_owns_its_cells(width, share):
    rng, count = np.random.default_rng(0), 200_000
    ids = np.where(rng.random(count) < share, 77, rng.integers(count, size=count)).astype(np.int32)
    data = rng.integers(-99, 99, (count, width)).astype(np.float32)
    with reaching("tables", pieces=1) as plans:
        found = np.asarray(mo.segment_mean(data, ids, count, **FFI))
    for plan in plans if os.cpu_count() > 1 else ():
        assert (plan["owners"] > 1) == (width == 3)
        assert plan["owners_at_work"] == (1 if share else plan["owners"])
        assert plan["counts_apart"] or plan["owners_at_work"] > 1
    totals = np.zeros(data.shape)
    np.add.at(totals, ids, data)
    counts = np.maximum(np.bincount(ids, minlength=count), 1)
    np.testing.assert_allclose(found, totals / counts[:, None], 1e-6)
