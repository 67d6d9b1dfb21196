"""Half-precision conversions, and sums too long for float32."""

import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import same_at_every_level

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


def test_one_long_sum_among_the_rows_of_a_large_table():
    """Too few of the rows go there to make its bucket a hot one. In float32, none would count."""
    ids = np.random.default_rng(0).integers(1, 20_000, 1_000_000, np.int32)
    ids[::600] = 0
    start = np.zeros((20_000, 16), np.float32)
    start[0] = 2.0**25
    total = mo.index_add(start, 0, ids, jnp.ones((ids.size, 16)), implementation="ffi")
    expected = start + np.bincount(ids)[:, None]
    assert np.array_equal(total, expected.astype(np.float32))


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


@pytest.mark.parametrize(("cells", "width"), [(3_000, 1), (3_000_000, 1), (100_000, 4)])
def test_one_long_sum_among_many_short_ones(cells, width):
    """Added one by one in float32, its terms would vanish beside the first."""
    ids = np.random.default_rng(0).integers(0, cells, 400_000, np.int32)
    ids[-20_000:] = 7
    values = np.ones((ids.size, width), np.float32)
    values[np.argmax(ids == 7)] = 2**24
    got = same_at_every_level(
        lambda *a: mo.segment_sum(*a, cells, implementation="ffi"), values, ids
    )
    np.testing.assert_allclose(got[:, -1], np.bincount(ids, values[:, -1], cells), 1e-4)


@pytest.mark.parametrize("width", [1, 64])
def test_xla_applies_duplicates_in_order_on_one_cpu(width):
    """The plain overwrite relies on it."""
    count = 2**21 // width
    index = np.arange(count, dtype=np.int32) % 8
    source = np.broadcast_to(np.arange(count, dtype=np.float32)[:, None], (count, width))
    result = mo.index_copy(np.zeros((8, width), np.float32), 0, index, source, implementation="xla")
    np.testing.assert_array_equal(result, source[-8:])
