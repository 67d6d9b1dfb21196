"""Half-precision conversions, and sums too long for float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import reaching, same_at_every_level

import jax_maskops as mo


def assert_same_numbers(got, expected):
    """Zeros keep their sign; a NaN need not keep its payload."""
    nan = np.isnan(expected.astype(np.float32))
    assert np.array_equal(np.isnan(got.astype(np.float32)), nan)
    assert np.array_equal(got.view(np.uint16)[~nan], expected.view(np.uint16)[~nan])


def every_half(dtype, width):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(-1, width)


def row_by_row(reduce):
    def combine(x, source):
        index = np.arange(len(x), dtype=np.int32)
        return mo.index_reduce(x, 0, index, source, reduce, implementation="ffi")

    return combine


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize("width", [1, 128])
@pytest.mark.parametrize(("reduce", "ufunc"), [("sum", np.add), ("prod", np.multiply)])
def test_every_half_precision_number(dtype, width, reduce, ufunc):
    every, combine = every_half(dtype, width), row_by_row(reduce)
    neutral = np.full_like(every, -0.0 if reduce == "sum" else 1)
    assert_same_numbers(same_at_every_level(combine, neutral, every), every)
    # Neighbours give ties to round, and strangers everything else.
    for other in (np.roll(every, 1), np.random.default_rng(0).permuted(every)):
        with np.errstate(all="ignore"):
            # Which of two NaNs survives is up to the instruction's operand order.
            other = np.where(np.isnan(every) & np.isnan(other), neutral, other)
            expected = ufunc(every.astype(np.float32), other.astype(np.float32)).astype(dtype)
        assert_same_numbers(same_at_every_level(combine, every, other), expected)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize("width", [1, 128])
@pytest.mark.parametrize(("reduce", "ufunc"), [("amax", np.maximum), ("amin", np.minimum)])
def test_the_extremum_of_every_half_precision_number(dtype, width, reduce, ufunc):
    every, combine = every_half(dtype, width), row_by_row(reduce)
    for other in (np.roll(every, 1), -every, np.random.default_rng(0).permuted(every)):
        with np.errstate(invalid="ignore"):
            expected = ufunc(every.astype(np.float32), other.astype(np.float32))
        got = same_at_every_level(combine, every, other).astype(np.float32)
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_tens_of_millions_of_terms_in_one_cell(implementation):
    count = 1 << 25
    index = np.zeros(count, np.int8)

    def total(values):
        return mo.scatter_add(jnp.zeros(1), 0, index, values, implementation=implementation)[0]

    assert total(np.ones(count, np.float32)) == count
    values = np.random.default_rng(0).random(count, np.float32)
    assert float(total(values)) == pytest.approx(values.sum(dtype=np.float64), rel=1e-4)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_long_sums_of_rows_and_messages(implementation):
    count, options = 1 << 22, {"implementation": implementation}
    ids, row = np.zeros(count, np.int32), np.full((1, 2), 0.1, np.float32)
    rows = np.repeat(row, count, 0)
    np.testing.assert_allclose(mo.segment_sum(rows, ids, 1, **options), row * count, 1e-4)
    np.testing.assert_allclose(mo.segment_mean(rows, ids, 1, **options), row, 1e-4)
    np.testing.assert_allclose(
        mo.gather_segment_sum(row, ids, ids, 1, **options), row * count, 1e-4
    )


@pytest.mark.parametrize("place", ["together", "periodic"])
@pytest.mark.parametrize(
    ("count", "cells", "width", "dtype", "strategy"),
    [
        (400_000, 100_000, 1, "float32", "tables"),
        (400_000, 3_000_000, 1, "float32", "direct"),
        (400_000, 300_000, 4, "float32", "direct"),
        (400_000, 100_000, 3, "complex64", "tables"),
        (200_000, 40_000, 64, "float32", "sort"),
        (400_000, 90_000, 2, "float32", "runs"),
        (400_000, 3_000, 2, "float32", "ordered"),
    ],
)
def test_one_long_sum_among_many_short_ones(count, cells, width, dtype, strategy, place):
    """Added one by one in float32, all its terms would vanish beside the first."""
    ids = np.random.default_rng(0).integers(8, cells, count, np.int32)
    ids[slice(1, 100_001) if place == "together" else slice(1, None, 2)] = 7
    ids = np.sort(ids) if strategy in ("runs", "ordered") else ids
    values = np.ones((count, width), np.float32)
    values[np.argmax(ids == 7)] = 2**24
    unit = np.asarray(1 - 1j if dtype == "complex64" else 1, dtype)
    with reaching(strategy):
        got = same_at_every_level(
            lambda *a: mo.segment_sum(*a, cells, implementation="ffi"), values * unit, ids
        )
    wanted = np.bincount(ids, values[:, 0], cells)[:, None] * unit
    assert np.allclose(got, wanted, 3e-4, 0)


def test_a_long_sum_in_a_strided_row_keeps_the_sign_of_zero():
    ids = np.random.default_rng(0).integers(0, 40_000, 70_000, np.int32)
    ids[::2] = 7
    x = np.full((40_000, 6), -0.0, np.float32)
    updates = np.tile(np.float32([0.1, -0.0, 1]), (ids.size, 1))
    with reaching("direct", guards_long_sums=1):
        got = np.asarray(mo.at(x)[ids, ::-2].add(updates, implementation="ffi"))
    assert np.allclose(got[:, ::-2], np.bincount(ids, None, len(x))[:, None] * updates[0], 1e-4, 0)
    assert np.signbit(got[:, [0, 2, 3, 4]]).all()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("width", [1, 2, 19, 64])
@pytest.mark.parametrize(("order", "strategy"), [(np.asarray, "direct"), (np.sort, "runs")])
def test_complex_products_round_alike_at_every_level(dtype, width, order, strategy):
    rng = np.random.default_rng(0)
    ids = order(rng.integers(0, 1_500, 3_000, np.int32) // 8 * 8)
    factors = np.exp(1j * rng.random((ids.size, width))).astype(dtype)

    def run(factors, ids):
        product = lambda f: mo.segment_prod(f, ids, 1_500, implementation="ffi")  # noqa: E731
        send = mo.gather_segment_sum(
            factors, ids, ids, 1_500, weights=factors[:, 0], implementation="ffi"
        )
        result, pull_back = jax.vjp(product, factors)
        return result, send, pull_back(result)

    with jax.enable_x64(True), reaching(strategy):
        got, *_ = same_at_every_level(run, factors, ids)
    wanted = np.ones_like(got)
    np.multiply.at(wanted, ids, factors)
    assert np.allclose(got, wanted, 1e-5, 0)


@pytest.mark.parametrize("width", [1, 64])
def test_xla_applies_duplicates_in_order_on_one_cpu(width):
    """The plain overwrite relies on it."""
    count = 2**21 // width
    index = np.arange(count, dtype=np.int32) % 8
    source = np.broadcast_to(np.arange(count, dtype=np.float32)[:, None], (count, width))
    result = mo.index_copy(np.zeros((8, width), np.float32), 0, index, source, implementation="xla")
    np.testing.assert_array_equal(result, source[-8:])


@pytest.mark.parametrize(("cells", "width"), [(3_000, 1), (3_000_000, 1), (100_000, 4)])
def test_a_late_run_of_small_terms_counts_within_the_promised_error(cells, width):
    ids = np.random.default_rng(0).integers(0, cells, 400_000, np.int32)
    ids[-20_000:] = 7
    values = np.ones((ids.size, width), np.float32)
    values[np.argmax(ids == 7)] = 2**24
    got = mo.segment_sum(values, ids, cells, implementation="ffi")
    np.testing.assert_allclose(got[:, -1], np.bincount(ids, values[:, -1], cells), 1e-4)
