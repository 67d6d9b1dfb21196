"""Sorted ids, whose runs are reduced in registers. Values are small integers, so sums are exact."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import reaching, recorded_plans, runs_cuda_kernels, same_at_every_level

import jax_maskops as mo

OPTIONS = {"implementation": "ffi", "mode": "drop"}
# Around the lanes of a run of elements, a block of entries, and a thread's stretch.
LENGTHS = [*range(1, 35), 511, 512, 513, 1, 0, 0, 1_025, 70_001, *[1, 2, 0, 3] * 900, 40, 0]


def sums(x, ids, updates):
    kept, total = (ids >= 0) & (ids < len(x)), np.array(x, np.result_type(x.dtype, float))
    np.add.at(total, ids[kept], updates[kept].astype(total.dtype))
    return total


def run_ids(lengths):
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int32", "float16", "bfloat16", "float32", "float64", "complex64"]
)
def test_row_widths_around_the_blocks_of_registers(dtype):
    rng, ids = np.random.default_rng(0), run_ids([3, 17, 0, 16, 33] * 31)
    widths = (*range(1, 10), 15, 16, 17, 32, 33, 64, 65, 127, 128, 129, 256, 257)
    data = [rng.integers(0, 7, (ids.size, width)).astype(dtype) for width in widths]
    with jax.enable_x64(True), reaching("runs", "ordered"):  # wide rows, and narrow ones
        results = same_at_every_level(
            lambda data, ids: [mo.segment_sum(d, ids, 155, **OPTIONS) for d in data], data, ids
        )
    for got, updates in zip(results, data, strict=True):
        assert np.array_equal(got, sums(np.zeros(got.shape), ids, updates.real)), got.shape


@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "float32", "complex128"])
def test_long_runs_of_narrow_rows(dtype):
    rng, ids = np.random.default_rng(0), run_ids([159, 160, 193, 512, 175, 0, 1_111, 5, 700])
    data = [rng.integers(-1, 2, (ids.size, width)).astype(dtype) for width in (2, 3, 7, 8, 15)]
    with jax.enable_x64(True), recorded_plans() as plans:
        results = same_at_every_level(
            lambda data, ids: [mo.segment_sum(d, ids, 9, **OPTIONS) for d in data], data, ids
        )
    assert {plan["strategy"] for plan in plans} <= {"runs", "ordered"}
    for got, updates in zip(results, data, strict=True):
        assert np.array_equal(got, sums(np.zeros(got.shape), ids, updates.real)), got.shape


@pytest.mark.skipif(runs_cuda_kernels(), reason="the order of the CPU's loops")
def test_a_long_run_of_narrow_rows_is_taken_16_abreast():
    """Only the ones that share the large term's lane, in its block, are rounded away."""
    data = np.ones((4096, 3), np.float32)
    data[0] = 1 << 24
    with reaching("ordered"):
        total = np.asarray(mo.segment_sum(data, np.zeros(4096, np.int32), 1, **OPTIONS))
    assert np.all(total == (1 << 24) + 4096 - 512 // 16)


@pytest.mark.parametrize("index_dtype", ["int16", "int64"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "bfloat16", "float32"])
@pytest.mark.parametrize("row", [(), (3,), (40,)])
@pytest.mark.parametrize(("reduce", "ufunc"), [("amax", np.maximum), ("amin", np.minimum)])
def test_extrema_of_runs_of_every_length(dtype, row, reduce, ufunc, index_dtype):
    rng, ids = np.random.default_rng(0), run_ids(LENGTHS).astype(index_dtype)
    x, updates = (rng.integers(-99, 99, (n, *row)).astype(dtype) for n in (len(LENGTHS), ids.size))
    if "float" in dtype:
        updates[rng.integers(ids.size, size=300)] = np.nan

    def run(x, ids, updates):
        result = mo.index_reduce(x, 0, ids, updates, reduce, **OPTIONS)
        return jnp.nan_to_num(result, nan=100)

    lists_starts = index_dtype == "int64" and x[0].nbytes < 64
    with jax.enable_x64(True), reaching("ordered" if lists_starts else "runs"):
        got = same_at_every_level(run, x, ids, updates)
    wanted = x.astype(float)
    with np.errstate(invalid="ignore"):
        ufunc.at(wanted, ids, updates.astype(float))
    assert np.array_equal(got, np.nan_to_num(wanted, nan=100))


@pytest.mark.parametrize("index_dtype", ["int16", "int32"])
@pytest.mark.parametrize("row", [(), (5,)])
@pytest.mark.parametrize("padding", ["none", "leading", "trailing", "both", "within", "all"])
def test_padding_and_each_kind_of_x(padding, row, index_dtype):
    rng, cells = np.random.default_rng(0), len(LENGTHS) + 2_000
    ids = run_ids(LENGTHS) + 1_000
    before, after = np.full(70_003, -1), np.full(100_003, cells)
    ids = {
        "none": ids,
        "leading": np.r_[after, ids],
        "trailing": np.r_[ids, before],
        "both": np.r_[before, ids, after],
        "within": np.where(rng.random(ids.size) < 0.2, -1, ids),
        "all": after,
    }[padding].astype(index_dtype)
    x, updates = (rng.integers(-8, 9, (n, *row)).astype(np.float32) for n in (cells, ids.size))

    def run(x, ids, updates):
        add = lambda x, updates: mo.index_add(x, 0, ids, updates, **OPTIONS)  # noqa: E731
        return (
            add(x, updates),
            add(x + 1, updates),
            add(jnp.full_like(x, 3), updates),
            add(x, jnp.full_like(updates, 2)),
            mo.index_reduce(x, 0, ids, updates, "mean", include_self=False, **OPTIONS),
        )

    lists_starts = index_dtype == "int32" and padding in ("none", "trailing", "all")
    with reaching("runs", *["ordered"] * lists_starts):  # broadcast updates take runs
        copied, aliased, filled, broadcast, mean = same_at_every_level(run, x, ids, updates)
    total, count = (sums(0 * x, ids, values) for values in (updates, np.ones_like(updates)))
    assert np.array_equal(copied, x + total)
    assert np.array_equal(aliased, x + 1 + total)
    assert np.array_equal(filled, 3 + total)
    assert np.array_equal(broadcast, x + 2 * count)
    assert np.allclose(mean, np.where(count > 0, total / np.maximum(count, 1), x), 2e-7, 0)


@pytest.mark.parametrize(
    ("index_dtype", "length", "strategy"),
    [
        ("uint16", 8, "runs"),
        ("int32", 8, "runs"),
        ("int32", 20, "ordered"),
        ("int32", 4096, "ordered"),
    ],
)
def test_one_descent_anywhere_is_found(index_dtype, length, strategy):
    count = 1 << 18
    ids, cells = (np.arange(count) // length + 1).astype(index_dtype), count // length + 9
    add = functools.partial(
        mo.segment_sum, np.ones(count, np.float32), num_segments=cells, **OPTIONS
    )
    with reaching(strategy):
        add(ids).block_until_ready()
    for place in (1, 63, 64, 511, 512, 513, 1 << 14, 1 << 16, 1 << 17, count - 1):
        spoilt = ids.copy()
        spoilt[place] = ids[place - 1] - 1
        with reaching("tables"):
            assert np.array_equal(add(spoilt), np.bincount(spoilt, minlength=cells)), place


def test_a_descent_across_padding_is_found():
    half = np.arange(1 << 16, dtype=np.int32) // 8
    ids = np.r_[half, np.full(1 << 17, -1, np.int32), half[-9:], half[-1] + half]
    with reaching("tables"):
        got = np.asarray(mo.segment_sum(np.ones(ids.size, np.float32), ids, 1 << 14, **OPTIONS))
    assert np.array_equal(got, np.bincount(ids[ids >= 0], minlength=1 << 14))


@pytest.mark.parametrize(("first", "strategy"), [(-300, "runs"), (-150, "direct")])
def test_the_order_is_that_of_the_wrapped_indices(first, strategy):
    ids = np.arange(6_000, dtype=np.int32) // 20 + first
    with reaching(strategy):
        got = np.asarray(mo.at(np.zeros(300, np.int32))[ids].add(ids, **OPTIONS))
    assert np.array_equal(got, np.bincount(ids % 300, ids))


@pytest.mark.parametrize("last", [-1, -300])
def test_negative_ids_at_the_end_are_no_padding_where_they_wrap(last):
    ids = np.r_[np.arange(6_000) // 20, [last] * 600].astype(np.int32)
    with reaching("runs" if last == -1 else "direct"):
        got = np.asarray(mo.at(np.zeros(300, np.int32))[ids].add(ids, **OPTIONS))
    assert np.array_equal(got, np.bincount(ids % 300, ids))


@pytest.mark.parametrize("bad", [-1, 300])
def test_padding_after_long_runs_fails_the_check(bad):
    ids = np.arange(6_000, dtype=np.int32) // 20
    add = jax.jit(lambda ids: mo.segment_sum(ids, ids, 300))
    with reaching("ordered"):
        assert np.array_equal(add(ids), np.bincount(ids, ids))
        with pytest.raises(Exception, match=f" {bad} .*out of range"):
            add(np.r_[ids[:-1], bad].astype(np.int32)).block_until_ready()
