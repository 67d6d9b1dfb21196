"""Each way in which plain JAX keeps the kernels' contract, and that it needs no wider types."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from transformation_cases import CASES, over

import jax_maskops as mo
from jax_maskops._plain import busy_cells, long_sums
from jax_maskops._plain.scatter import Scatter
from jax_maskops._plain.targets import Targets
from jax_maskops._primitives import check
from jax_maskops._shapes.layout import Layout, Window

PLAIN = {"implementation": "xla", "mode": "drop"}


def like(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


@pytest.fixture
def traced(monkeypatch):
    """Counts the calls of each strategy."""
    calls = collections.Counter()

    def counted(owner, name):
        original = getattr(owner, name)
        spy = lambda *args: (calls.update([name]), original(*args))[1]  # noqa: E731
        monkeypatch.setattr(owner, name, spy)

    for name in ("_last_by_pairs", "_last_by_table", "_last_by_sort"):
        counted(Targets, name)
    counted(Scatter, "_reduce_in_copy")
    counted(long_sums, "_by_blocks")
    for name in ("_into_one_table", "_into_x_and_lanes"):
        counted(busy_cells, name)
    jax.clear_caches()
    return calls


def for_tpu(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


def wide_types(text):
    return set(
        re.findall(
            r"tensor<(?:\d+x)*(?:complex<)?(f64|u?i64)>",
            re.sub(r"dense<.*?> : tensor<\S+xi64>", "", text),
        )
    )


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@over(CASES)
def test_nothing_has_64_bits_on_a_tpu(case, dtype, monkeypatch):
    def callback(_, result, status):
        return jax.ffi.ffi_call("host_callback", result, has_side_effect=True)(status)

    monkeypatch.setattr(check, "io_callback", callback)
    inputs = case.cotangent().astype(dtype), *case.arguments(dtype=dtype)
    assert not wide_types(for_tpu(case.with_gradients(case.bound()), *inputs))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64", "int32"])
@pytest.mark.parametrize(("count", "cells"), [(2000, 7), (2000, 10**7), (10**6, 7), (10**6, 10**5)])
def test_no_size_of_mean_needs_64_bits_but_a_long_one_of_integers(count, cells, dtype):
    mean = lambda data, ids: mo.segment_mean(data, ids, cells, mode="drop")  # noqa: E731
    found = wide_types(for_tpu(mean, like(count, dtype=dtype), like(count, dtype="int32")))
    assert found == ({"i64"} if dtype == "int32" and count > 50_000 else set())


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
@pytest.mark.parametrize("shape", [(100_000, 128), (12_800_000,)])
def test_a_sparse_update_neither_copies_x_nor_passes_over_it(shape, dtype, reduce, include_self):
    def update(x, ids, new):
        return mo.index_reduce(x, 0, ids, new, reduce, include_self=include_self, **PLAIN)

    inputs = (
        like(*shape, dtype=dtype),
        like(1025, dtype="int32"),
        like(1025, *shape[1:], dtype=dtype),
    )
    program = jax.jit(update, donate_argnums=0).lower(*inputs).compile()
    assert program.memory_analysis().temp_size_in_bytes < 3 << 20
    entry, sizes = program.as_text().partition("ENTRY")[2], ",".join(map(str, shape))
    makers = re.findall(rf"%(\S+) = \w+\[{sizes}\]\S* (?!parameter|bitcast)", entry)
    assert makers and all("scatter" in name for name in makers)


SPARSE = {"_last_by_pairs": (9, 500, 3), "_last_by_table": (300, 2000, 3)}
SPARSE["_last_by_sort"] = (300, 100_000, 1)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize(
    ("reduce", "dtype"), [("sum", "bfloat16"), ("prod", "float16"), ("mean", "f4"), ("mean", "i1")]
)
@pytest.mark.parametrize("search", SPARSE)
def test_a_sparse_update_equals_the_kernels(search, reduce, dtype, include_self, traced):
    (count, size, width), rng = SPARSE[search], np.random.default_rng(0)
    x, new = (rng.integers(-2, 3, (2, n, width)).astype(dtype) for n in (size, count))
    ids = rng.choice([-size - 1, -1, size - 1, size, *range(count // 4)], (2, count, 1))

    def update(implementation):
        options = {"mode": "drop", "implementation": implementation}
        return np.asarray(mo.put_along_axis(x, ids, new, 1, reduce, include_self, **options), float)

    np.testing.assert_allclose(update("xla"), update("ffi"), 1e-6)
    assert traced == {"_reduce_in_copy": 1, search: 1}


@pytest.mark.parametrize(
    ("search", "count", "size"),
    [("_last_by_pairs", 50, 20), ("_last_by_table", 900, 20), ("_last_by_sort", 900, 10**6)],
)
def test_the_last_overwrite_wins_where_xla_keeps_no_order(search, count, size, traced):
    ids = np.random.default_rng(0).integers(-1, 21, (count // 2, 2, 1), np.int32)
    new = np.arange(1.0, 2 * count + 1, dtype=np.float32).reshape(-1, 2, 2)
    scatter = Scatter(Targets(Layout((None, Window(2)), 3), (size, 2), [ids]), in_order=False)
    expected, kept = np.zeros((size, 2), np.float32), (ids[..., 0] >= 0) & (ids[..., 0] < size)
    expected[ids[..., 0][kept]] = new[kept]
    np.testing.assert_array_equal(jax.jit(scatter.assign)(0 * expected, new), expected)
    assert traced == {search: 1}


def busy_ids(pattern, count, cells):
    ids = np.random.default_rng(0).integers(-1, cells + 1, count, np.int32)
    if pattern == "periodic":
        ids[1::4] = 5
    elif pattern == "padding":
        ids[count // 2 :] = cells - 1
    elif pattern == "several":
        ids[ids % 3 == 0] %= 4
    elif pattern == "dropped":
        ids[count // 4 :] = -1
    return ids


@pytest.mark.parametrize("pattern", ["even", "periodic", "padding", "several", "dropped"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("strategy", "count", "cells"),
    [
        ("_by_blocks", 2**21, 200),
        ("_into_one_table", 2**21, 50_000),
        ("_into_one_table", 2_000_003, 200),
        ("_into_x_and_lanes", 2**20, 2_000_000),
    ],
)
def test_a_long_sum_of_equal_terms(strategy, count, cells, dtype, pattern, traced):
    ids = busy_ids(pattern, count, cells)
    term = dtype(0.1 if dtype == np.float32 else 0.1 - 0.3j)
    counts = np.bincount(ids[(ids >= 0) & (ids < cells)], minlength=cells)
    found = np.asarray(mo.segment_sum(np.full(count, term), ids, cells, **PLAIN))
    for kept, tolerance in ((counts > 2**16, 1e-4), (counts <= 2**16, 1e-3)):
        np.testing.assert_allclose(found[kept], counts[kept] * complex(term), tolerance)
    assert traced == {strategy: 1}


@pytest.mark.parametrize(
    ("strategy", "cells"), [("_by_blocks", 1000), ("_into_x_and_lanes", 10_000)]
)
def test_wide_rows_get_a_table_for_each_block_only_if_it_is_small(strategy, cells, traced):
    ids = busy_ids("padding", 2**17, cells)
    found = mo.segment_sum(np.full((2**17, 16), np.float32(0.1)), ids, cells, **PLAIN)
    np.testing.assert_allclose(found[-1], np.sum(ids == cells - 1) * 0.1, 1e-3)
    assert traced == {strategy: 1}


@pytest.mark.parametrize(
    ("strategy", "side"), [("_by_blocks", 6), ("_into_one_table", 300), ("_into_x_and_lanes", 600)]
)
def test_long_sums_in_a_batch_with_two_indices_and_a_strided_window(strategy, side, traced):
    rng, shape = np.random.default_rng(0), (2, 5, 60_000)
    i, j = (rng.integers(-side, side + 1, shape, np.int32) for _ in range(2))
    i[0, 1:], j[0, 1:], i[1, :, ::2], j[1, :, ::2] = 2, -3, 1, 1
    x = rng.random((2, side, 5, side), np.float32)

    def add(x, i, j, implementation):
        return mo.at(x)[i, ::-2, j].add(0.1, mode="drop", implementation=implementation)

    found, expected = (jax.vmap(add, (0, 0, 0, None))(x, i, j, way) for way in ("xla", "ffi"))
    np.testing.assert_allclose(found, expected, 2e-4)
    assert traced == {strategy: 1}


@pytest.mark.parametrize("cells", [3, 5000, 100_000, 40_000_000])
def test_ones_beyond_float32s_integers_count_exactly(cells):
    ids = np.ones(2**25 + 2**16, np.int32)
    ids[np.random.default_rng(0).choice(ids.size, 2**16, replace=False)] = 2
    assert mo.scatter_add(jnp.zeros(cells), 0, ids, 1, **PLAIN)[:3].tolist() == [0, 2**25, 2**16]


@pytest.mark.parametrize("cells", [3, 100_000, 1_000_000])
def test_infinities_and_subnormal_numbers_survive_a_long_sum(cells):
    ids, new = np.arange(2**18, dtype=np.int32) % 2, np.ones(2**18, np.float32)
    new[:4] = np.inf, np.inf, 1, -np.inf
    found = np.asarray(mo.index_add(np.full(cells, 1e-42, np.float32), 0, ids, new, **PLAIN))
    np.testing.assert_array_equal(found[:3], np.float32([np.inf, np.nan, 1e-42]))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("cells", [3, 1000])
def test_a_mean_keeps_the_range_of_its_type(cells, dtype):
    values = np.array([jnp.finfo(dtype).min, 1e-35, np.inf], dtype)
    found = mo.segment_mean(np.tile(values, 7), np.arange(21) % 3, cells, **PLAIN)
    np.testing.assert_allclose(np.asarray(found[:3], float), values.astype(float), 1e-6)


@pytest.mark.parametrize("first", [2.0, -3e38, np.inf, np.nan])
def test_a_mean_of_many_scales_its_terms_only_after_an_overflow(first):
    ids = np.arange(90_000, dtype=np.int32) % 3
    mean = jax.jit(lambda data: mo.segment_mean(data, ids, 3, **PLAIN))
    data = np.float32([first, 1e-36, 0.5])[ids]
    text = mean.lower(data).compile().as_text()
    assert text.count(" scatter(") == 3  # the counts, the sum, and the scaled sum
    assert len(re.findall(r"calls=\S*scatter", text[text.index("ENTRY") :])) == 2
    np.testing.assert_allclose(mean(data), data[:3], 1e-4)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("large", [3e38, 1e36])  # which overflows in a cell, or only in them all
def test_a_mean_of_many_is_repaired_on_each_shard(large, include_self):
    ids = np.arange(80_000, dtype=np.int32) % 20_000
    x = np.tile(np.float32([large, 1e-36, 0.5]), (2, 20_001, 1))
    x[1, :, 0] = 2

    @jax.jit
    @jax.shard_map(mesh=jax.make_mesh((2,), ("a",)), in_specs=jax.P("a"), out_specs=jax.P("a"))
    def mean(x):
        return mo.index_reduce(x, 1, ids, x[:, ids], "mean", include_self=include_self, **PLAIN)

    split = jax.device_put(x, jax.NamedSharding(jax.make_mesh((2,), ("a",)), jax.P("a")))
    assert "stablehlo.while" in mean.lower(split).as_text()
    np.testing.assert_allclose(mean(split), x, 1e-6)


@pytest.mark.parametrize("row", [(), (3,), (2, 5)])
def test_a_batch_of_scatters_neither_copies_its_updates_nor_spills_into_the_next(row):
    rng = np.random.default_rng(0)
    ids = rng.integers(-2, 42, (8, 500), np.int32)
    data = rng.integers(9, size=(8, 500, *row)).astype(np.float32)
    sums = jax.jit(jax.vmap(lambda data, ids: mo.segment_sum(data, ids, 40, **PLAIN)))
    assert sums.lower(data, ids).compile().memory_analysis().temp_size_in_bytes <= ids.nbytes + 256
    expected = jax.vmap(lambda data, ids: jax.ops.segment_sum(data, ids, 40))(data, ids)
    np.testing.assert_array_equal(sums(data, ids), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "uint8", "int32"])
@pytest.mark.parametrize("width", [2, 3, 4])
def test_short_rows_are_filled_without_a_select_and_keep_their_bits(width, dtype):
    rng, bits = np.random.default_rng(0), f"u{jnp.dtype(dtype).itemsize}"
    x = np.frombuffer(rng.bytes(3000 * width * 4), dtype)[: 3000 * width].reshape(-1, width)
    mask = rng.random((3000, 1)) < 0.5
    fill = jax.jit(lambda x, mask: mo.masked_fill(x, mask, 7))
    assert "stablehlo.select" not in fill.lower(x, mask).as_text()
    expected = np.where(mask, np.array(7, dtype).view(bits), x.view(bits))
    np.testing.assert_array_equal(np.asarray(fill(x, mask)).view(bits), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("count", [46_339, 100_000])
def test_an_integer_mean_is_exact_with_the_largest_remainders(count, dtype):
    top = np.iinfo(dtype).max // count * count - 1
    found = mo.segment_mean(np.full(count, top, dtype), np.zeros(count, np.int32), 1, **PLAIN)
    assert found.tolist() == [top]
