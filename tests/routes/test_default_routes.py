"""Which kernels run by default on the CPU. tests/cuda/test_h100_programs.py has a GPU's table."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled_programs import kernels

import jax_maskops as mo
from jax_maskops._primitives.routing import choice, cpu_forms

X, ROWS = np.ones((4096, 256), np.float32), np.arange(4096) % 2 == 0
IDS, CELLS = np.arange(1024, dtype=np.int32), np.ones((4096, 256), bool)


def narrow_rows(x, ids):
    return mo.index_select(x[:, :32], 0, jnp.tile(ids, 8))


def by_broadcast_index(x, ids):
    return mo.gather(x, 0, jnp.broadcast_to(ids[:, None] ^ 1, (len(ids), x.shape[1])))


def columns(x, ids):
    return mo.index_select(x, 1, ids)


# name: (function of x and an index or mask, that index, kernels in a program, kernels alone)
ROUTES = {
    "read": (lambda x, i: mo.index_select(x, 0, i) + 1, IDS, [], ["gather"]),
    "read that is only returned": (lambda x, i: mo.at(x)[i].get(), IDS, ["gather"], ["gather"]),
    "read of a computed x": (lambda x, i: mo.at(x + 1)[i].get(), IDS, [], ["gather"]),
    "columns": (lambda x, i: jax.nn.relu(read := columns(x, i)) * read, IDS, [], ["gather"]),
    "part of some columns": (lambda x, i: columns(x, i)[:3], IDS, [], ["gather"]),
    "repeated columns": (lambda x, i: columns(x, i) + x[:2, :1, None], IDS, ["gather"], ["gather"]),
    "repeated narrow rows": (
        lambda x, i: mo.at(x[:, :32])[jnp.tile(i, 128)].get() + x[:2, :1, None],
        IDS,
        ["gather"],
        ["gather"],
    ),
    "narrow rows": (lambda x, i: narrow_rows(x, i) * 2, IDS, [], ["gather"]),
    "part of narrow rows": (lambda x, i: narrow_rows(x, i)[:, 0], IDS, [], ["gather"]),
    "norms of narrow rows": (
        lambda x, i: (narrow_rows(x, i) ** 2).sum(1),
        IDS,
        ["gather"],
        ["gather"],
    ),
    "sums of narrow rows of f16": (
        lambda x, i: narrow_rows(x.astype("float16"), i).sum(1),
        IDS,
        [],
        ["gather"],
    ),
    "narrow rows times a matrix": (
        lambda x, i: narrow_rows(x, i) @ x[:32, :32],
        IDS,
        ["gather"],
        ["gather"],
    ),
    "scaled rows times a matrix": (
        lambda x, i: narrow_rows(x, i) * 2 @ x[:32, :8],
        IDS,
        [],
        ["gather"],
    ),
    "rows returned by a computed index": (by_broadcast_index, IDS, ["gather"], ["gather"]),
    "sums of wide rows": (lambda x, i: mo.at(x)[i].get().sum(1), IDS, ["gather"], ["gather"]),
    "norms of wide rows": (lambda x, i: (mo.at(x)[i].get() ** 2).sum(1), IDS, [], ["gather"]),
    "many scalars": (
        lambda x, i: mo.at(x[0])[jnp.tile(i, 64)].get() * 2,
        IDS,
        ["gather"],
        ["gather"],
    ),
    "as many scalars as are computed": (
        lambda x, i: mo.at(jnp.tile(x[0, :64], 1024) * 2)[jnp.tile(i, 64)].get() * 2,
        IDS,
        [],
        ["gather"],
    ),
    "few rows over others": (
        lambda x, i: mo.index_copy(x[:256, :4], 0, i % 256, x[:1024, :4]),
        IDS,
        [],
        [],
    ),
    "few rows filled": (
        lambda x, i: mo.index_fill(x[:256, :4], 0, i % 256, 1),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "many scalars along long lines": (
        lambda x, i: mo.gather(x, 1, jnp.tile(i, 64).reshape(-1, 32)) * 2,
        IDS,
        ["gather"],
        ["gather"],
    ),
    "many scalars along short lines": (
        lambda x, i: mo.gather(x, 1, jnp.tile(i, 64).reshape(-1, 16)) * 2,
        IDS,
        [],
        ["gather"],
    ),
    "a few columns": (lambda x, i: mo.index_select(x, 1, i), IDS[:200], [], []),
    "many columns": (lambda x, i: mo.index_select(x, 1, i), IDS, ["gather"], ["gather"]),
    "fewer scalars": (lambda x, i: mo.at(x[0])[jnp.tile(i, 63)].get() * 2, IDS, [], ["gather"]),
    "scalars by bytes": (
        lambda x, i: mo.at(x[0])[jnp.tile(i, 64)].get() * 2,
        IDS.astype(np.uint8),
        [],
        ["gather"],
    ),
    "short rows by two indices": (
        lambda x, i: (
            mo.at(x[:64].reshape(-1, 32, 8))[jnp.tile(i, 64), jnp.tile(i, 64) // 32].get() * 2
        ),
        IDS,
        ["gather"],
        ["gather"],
    ),
    "columns used twice": (
        lambda x, i: (jnp.tanh(read := columns(x, i)) * read).sum(),
        IDS,
        ["gather"],
        ["gather"],
    ),
    "tiny read": (lambda x, i: mo.index_select(x, 0, i), IDS[:8], [], []),
    "strided read": (lambda x, i: mo.at(x)[i, ::2].get(), IDS, [], []),
    "gradient of a read": (
        jax.grad(lambda x, i: mo.index_select(x, 0, i).sum()),
        IDS,
        ["scatter"],
        ["gather", "scatter"],
    ),
    "sum": (lambda x, i: mo.index_add(x, 0, i, x[:1024]), IDS, ["scatter"], ["scatter"]),
    "few narrow ties": (
        lambda x, i: jax.vjp(lambda d: mo.segment_max(d, i, 512), x[:1024, :4])[1](x[:512, :4]),
        IDS,
        ["scatter", "scatter", "gather_ties"],
        ["scatter", "scatter", "gather_ties"],
    ),
    "many narrow ties": (
        lambda x, i: jax.vjp(lambda d: mo.segment_max(d, i, 9), x[:1024, :4])[1](x[:9, :4]),
        IDS,
        ["scatter", "gather_ties"],
        ["scatter", "gather_ties"],
    ),
    "mean into many narrow rows": (  # the third runs only after an overflow
        lambda x, i: mo.segment_mean(x[:1024, :16], i, 1024),
        IDS,
        ["scatter"] * 3,
        ["scatter"] * 3,
    ),
    "mean into many cells": (
        lambda x, i: mo.segment_mean(x[:256].ravel(), jnp.tile(i, 64), 1 << 16),
        IDS,
        ["scatter"] * 3,
        ["scatter"] * 3,
    ),
    "mean into fewer cells": (
        lambda x, i: mo.segment_mean(x[:256].ravel(), jnp.tile(i, 64), 1 << 15),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "mean into wider rows": (
        lambda x, i: mo.segment_mean(x[:1024, :17], i, 1024),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "tiny sum": (lambda x, i: mo.index_add(x[0], 0, i, x[0, :8]), IDS[:8], [], []),
    "tiny mean": (lambda x, i: mo.segment_mean(x[0, :8], i, 8), IDS[:8], ["scatter"], ["scatter"]),
    "few rows into a computed x": (lambda x, i: mo.at(x * 2)[i].set(1), IDS[:8], [], ["scatter"]),
    "fill": (lambda x, m: mo.masked_fill(x, m, 0), CELLS, [], ["fill"]),
    "cells in": (lambda x, m: mo.masked_scatter(x * 2, m, x), CELLS, ["expand"], ["expand"]),
    "cells out": (
        lambda x, m: mo.masked_select(x * 2, m, size=x.size),
        CELLS,
        ["compress"],
        ["compress"],
    ),
    "rows in": (lambda x, m: mo.at(x)[m].set(x[:2048]), ROWS, ["expand"], ["expand"]),
    "rows into a computed x": (lambda x, m: mo.at(x * 2)[m].set(x[:2048]), ROWS, [], ["expand"]),
    "rows into a product": (
        lambda x, m: mo.at(x @ x[:256])[m].set(x[:2048]),
        ROWS,
        ["expand"],
        ["expand"],
    ),
    "rows into a loop's state": (
        lambda x, m: jax.lax.fori_loop(0, 3, lambda _, own: mo.at(own)[m].set(x[:2048]), x * 2),
        ROWS,
        ["expand"],
        ["expand"],
    ),
    "few rows into a computed x, by mask": (
        lambda x, m: mo.at(x * 2)[m].set(x[:9]),
        ROWS,
        ["expand"],
        ["expand"],
    ),
    "rows added": (lambda x, m: mo.at(x)[m].add(x[:2048]), ROWS, [], []),
    "few rows added": (
        lambda x, m: mo.at(x)[m].add(x[:9]),
        ROWS,
        ["compress", "scatter"],
        ["compress", "scatter"],
    ),
    "rows out": (lambda x, m: mo.at(x)[m].get(2048), ROWS, ["compress"], ["compress"]),
    "rows of a computed x": (lambda x, m: mo.at(x * 2)[m].get(2048), ROWS, [], ["compress"]),
    "messages": (lambda x, i: mo.gather_segment_sum(x, i, i, 9), IDS, ["propagate"], ["propagate"]),
    "narrow messages": (
        lambda x, i: mo.gather_segment_sum(x[:512, :3], i, i, 9),
        IDS,
        ["propagate"],
        ["propagate"],
    ),
    "scalar messages": (
        lambda x, i: mo.gather_segment_sum(x[:512, 0], i, i, 9),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "scalar messages along shared edges": (
        lambda x, i: jax.vmap(lambda own: mo.gather_segment_sum(own, i, i, 9))(x[:4]),
        IDS,
        ["propagate"],
        ["propagate"],
    ),
    "narrow messages in half precision": (
        lambda x, i: mo.gather_segment_sum(x[:512, :3].astype("bfloat16"), i, i, 9),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "a weight for each feature": (
        lambda x, i: mo.gather_segment_sum(x, i, i, 9, weights=x[:1024]),
        IDS,
        ["propagate"],
        ["propagate"],
    ),
    "neighbour max": (
        lambda x, i: mo.gather_segment_reduce(x, i, i, 9, "amax"),
        IDS,
        ["propagate_reduce"],
        ["propagate_reduce"],
    ),
    "neighbour max for many receivers": (
        lambda x, i: mo.gather_segment_reduce(x[:512, :8], i, i, 1024, "amax"),
        IDS,
        ["scatter"],
        ["scatter"],
    ),
    "edge_dot": (lambda x, i: mo.edge_dot(x, i, x, i), IDS, ["edge_dot"], ["edge_dot"]),
    "narrow edge_dot": (lambda x, i: mo.edge_dot(x[:512, :7], i, x[:512, :7], i), IDS, [], []),
    "sum by Segments": (
        lambda x, i: mo.segment_sum(x[:1024], mo.Segments(i, 9)),
        IDS,
        ["sort_ids", "ordered_scatter"],
        ["sort_ids", "ordered_scatter"],
    ),
    "softmax": (lambda x, i: mo.segment_softmax(x[:1024], i, 9), IDS, ["softmax"], ["softmax"]),
}


@pytest.mark.parametrize("name", ROUTES)
def test_in_a_program(name):
    function, index, expected, _ = ROUTES[name]
    with mo.options(mode="drop"):
        assert kernels(jax.jit(function).lower(X, index).as_text()) == expected


@pytest.mark.parametrize("name", ROUTES)
def test_outside_any_program(name, monkeypatch):
    function, index, _, expected = ROUTES[name]
    uses_kernel, found = choice.uses_kernel, []

    def recorded(kernel, site):
        is_native = uses_kernel(kernel, site)
        is_split = kernel.name == "scatter" and cpu_forms.splits_mean(kernel, site)
        is_composed = is_split or getattr(kernel, "adds", False)
        if is_native and site.arrays and not is_composed:
            found.append(kernel.name)
        return is_native

    monkeypatch.setattr(choice, "uses_kernel", recorded)
    jax.clear_caches()
    with mo.options(mode="drop"):
        function(jnp.asarray(X), jnp.asarray(index))
    assert found == expected


# name: (function of x and an index, the length of both, kernels in a loop)
STEPS = {
    "sum": (lambda x, i: mo.index_add(x, 0, i, x), 300, []),
    "long sum": (lambda x, i: mo.index_add(x, 0, i, x), 1024, ["scatter"]),
    "mean": (lambda x, i: mo.segment_mean(x, i, len(x)), 300, []),
    "mean into a large x": (lambda x, i: mo.segment_mean(x, i, 1 << 16)[:8], 8, []),
    "cells in": (lambda x, i: mo.masked_scatter(x, i > 3, x), 64, []),
    "more cells in": (lambda x, i: mo.masked_scatter(x, i > 3, x), 128, ["expand"]),
}


@pytest.mark.parametrize("name", STEPS)
def test_in_a_loop(name):
    step, size, expected = STEPS[name]
    with mo.options(mode="drop"):
        loop = jax.jit(lambda x, i: jax.lax.fori_loop(0, 9, lambda _, x: step(x, i), x))
        assert kernels(loop.lower(X.ravel()[:size], IDS[:size]).as_text()) == expected
        assert kernels(jax.jit(step).lower(X.ravel()[:size], IDS[:size]).as_text())


@pytest.mark.parametrize(
    ("function", "tiny", "larger", "kernel"),
    [
        (lambda x, i: mo.masked_scatter(x, i > 3, x), 12, 16, "expand"),
        (lambda x, i: mo.masked_scatter(x, ROWS[: len(x)], x), 32, 48, "expand"),
        (lambda x, i: mo.masked_select(x, i > 3, size=2), 4, 8, "compress"),
        (lambda x, i: mo.gather_segment_sum(jnp.stack([x, x], 1), i, i, 9), 256, 512, "propagate"),
    ],
)
def test_a_batch_is_routed_by_the_size_of_each_problem(function, tiny, larger, kernel):
    def routed(size):
        arrays = (np.ones((2000, size), dtype) for dtype in (np.float32, np.int32))
        return kernels(jax.jit(jax.vmap(function)).lower(*arrays).as_text())

    assert kernel not in routed(tiny) and kernel in routed(larger)


@pytest.mark.parametrize("devices", [1, 2])
def test_plain_code_counts_a_mask_of_rows_once_for_each_row(devices):
    mesh = jax.make_mesh((devices,), ("data",), (jax.sharding.AxisType.Auto,))
    x, mask = jax.device_put((X, ROWS[:, None]), jax.NamedSharding(mesh, jax.P("data")))
    merge = jax.jit(lambda x, mask: mo.masked_scatter(x, mask, X[:2048], implementation="xla"))
    assert merge.lower(x, mask).compile().memory_analysis().temp_size_in_bytes < X.size // 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_ties_that_are_counted_apart_tell_subnormal_numbers_from_zero(dtype):
    tiny = float(jnp.finfo(dtype).smallest_subnormal)
    pairs = np.array([[2 * tiny, tiny], [0, tiny], [0.0, -0.0], [np.nan, 1], [-np.inf] * 2], dtype)
    data, ids = np.tile(pairs.ravel(), 300), np.arange(3000) // 2
    gradient = jax.jit(jax.grad(lambda data: mo.segment_max(data, ids, 1500).sum()))
    assert kernels(gradient.lower(data).as_text()).count("scatter") == 2
    assert gradient(data).tolist() == [1, 0, 0, 1, 0.5, 0.5, 1, 0, 0.5, 0.5] * 300


def test_a_programs_name_decides_nothing():
    def masked_fill(x, mask):
        return mo.masked_fill(x, mask, 0)

    assert not kernels(jax.jit(masked_fill).lower(X, CELLS).as_text())


@pytest.mark.parametrize(
    "producer", [jax.nn.relu, jax.nn.gelu, jnp.sin, jax.jit(jnp.exp), lambda x: x.T[::-1].T]
)
@pytest.mark.parametrize(
    "read",
    [
        lambda x, ids: mo.index_select(x, 0, ids),
        lambda x, ids: mo.gather(x, 0, jnp.broadcast_to(ids[:, None], (len(ids), 256))),
        lambda x, ids: mo.at(x)[jnp.arange(len(x)) < ids[0]].get(len(ids)),
    ],
)
def test_a_read_fuses_with_its_producer_and_its_consumer(read, producer):
    program = jax.jit(lambda x, ids: read(producer(x), ids) * 2 + 1).lower(X, IDS[:300]).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * 256 * 4


@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_many_indices_are_computed_once_and_equal_calls_still_merge(mode):
    def twice(x, at):
        add = functools.partial(mo.index_add, implementation="xla", mode=mode)
        ids = jnp.floor(at).astype(int)
        sums = (add(x.astype(int), 0, ids, jnp.ones_like(ids)) for _ in range(2))
        return mo.index_select(x, 0, ids, mode=mode), jnp.multiply(*sums)

    text = jax.jit(twice).lower(X[0], X.ravel()).compile().as_text()
    assert text.count(" floor(") == text.count(" scatter(") == 1


def test_the_gradient_of_logsumexp_reduces_no_more_than_its_value():
    loss = lambda x, ids: mo.segment_logsumexp(x, ids, 9, implementation="xla").sum()  # noqa: E731
    text = jax.jit(jax.value_and_grad(loss)).lower(X[:1024], IDS).as_text()
    assert text.count('"stablehlo.scatter"') == 2


@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_rows_added_under_a_mask_of_two_axes_in_a_batch(mode):
    rng = np.random.default_rng(0)
    x, rows = rng.random((3, 2, 4, 5, 32), np.float32), rng.random((3, 2, 7, 32), np.float32)
    masks = np.stack([rng.permutation(20) < n for n in ([7] * 3 if mode == "raise" else [7, 2, 9])])
    add = jax.vmap(lambda x, mask, rows: mo.at(x)[:, mask].add(rows, mode=mode))
    add = jax.jit(add, donate_argnums=0)
    expected = x.reshape(3, 2, 20, 32).copy()
    for own, mask, new in zip(expected, masks, rows, strict=True):
        own[:, np.flatnonzero(mask)[:7]] += new[:, : mask.sum()]
    inputs = x, masks.reshape(3, 4, 5), rows
    assert "scatter" in kernels(add.lower(*inputs).as_text())
    assert np.array_equal(add(*inputs), expected.reshape(x.shape))


@pytest.mark.parametrize("devices", [1, 2])
def test_a_check_and_a_mean_share_one_computation_of_many_indices(devices):
    mesh = jax.make_mesh((devices,), ("data",), (jax.sharding.AxisType.Auto,))
    at = jax.ShapeDtypeStruct(
        (512, 256), np.float32, sharding=jax.NamedSharding(mesh, jax.P("data"))
    )

    def mean(at):
        ids = jnp.floor(at).astype(int).ravel()
        return mo.segment_mean(at.ravel(), ids, 100, implementation="xla")

    assert jax.jit(mean).lower(at).compile().as_text().count(" floor(") == 1


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("first", [-0.0, 2.0**127, np.inf, np.nan])
def test_a_mean_of_two_sums_is_the_same_as_one_kernel(first, include_self, dtype):
    rng = np.random.default_rng(0)
    ids = np.int32([0, 0, 0, *rng.integers(1, 6000, 9000)])
    x, data = (rng.integers(-9, 9, (n, 3)).astype(dtype) for n in (6000, len(ids)))
    x[0] = data[:3] = first
    x[np.setdiff1d(range(6000), ids)] = 1e-39

    def mean(x, ids, data, **options):
        return mo.index_reduce(x, 0, ids, data, "mean", include_self=include_self, **options)

    assert kernels(jax.jit(mean).lower(x, ids, data).as_text()) == ["scatter"] * 3
    found, expected = (np.asarray(mean(x, ids, data, implementation=i)) for i in (None, "ffi"))
    np.testing.assert_allclose(found.astype(float), expected.astype(float), 2e-7)
    assert np.array_equal(np.signbit(found[0]), np.signbit(expected[0]))
    with pytest.raises(Exception, match="index 6000 is out of range"):
        mean(x, np.int32([*ids[1:], 6000]), data).block_until_ready()


@pytest.mark.parametrize(("rows", "is_streamed"), [(20_479, False), (20_480, True)])
def test_a_fill_that_xla_would_store_is_left_to_a_kernel_that_streams_it(rows, is_streamed):
    def routes(function):
        x, mask = (jax.ShapeDtypeStruct((rows, 256), dtype) for dtype in (np.float32, bool))
        return kernels(jax.jit(function).lower(x, mask).as_text())

    assert routes(lambda x, m: mo.masked_fill(x, m, 0)) == ["fill"] * is_streamed
    assert routes(lambda x, m: mo.masked_fill(x, m, 0) + 1) == []


def test_xla_reads_whole_rows_under_a_broadcast_index():
    read = jax.jit(lambda x, ids: by_broadcast_index(x, ids) + 1)
    x = np.arange(X.size, dtype=np.float32).reshape(X.shape)
    assert "slice_sizes = array<i64: 1, 256>" in read.lower(x, IDS).as_text()
    assert np.array_equal(read(x, IDS), x[IDS ^ 1] + 1)


@pytest.mark.parametrize("width", [1, 3, 16, 17])
def test_a_short_plain_dot_is_spelt_out(width):
    dot = jax.jit(lambda x, ids: mo.edge_dot(x, ids, x, ids[::-1], implementation="xla"))
    x = np.random.default_rng(0).integers(9, size=(1024, 2, width)).astype(np.float32)
    assert ("stablehlo.reduce" in dot.lower(x, IDS).as_text()) == (width > 16)
    assert np.array_equal(dot(x, IDS), (x * x[::-1]).sum(-1))


def test_a_mean_of_scalars_in_two_sums_neither_overflows_nor_stalls():
    ids = np.arange(1 << 20, dtype=np.int32) % (1 << 17)
    ids[ids >= 1 << 16] = 3
    mean = jax.jit(lambda data, ids: mo.segment_mean(data, ids, 1 << 16))
    for value in np.float32([0.1, 3e38]):
        data = np.full(ids.shape, value)
        assert kernels(mean.lower(data, ids).as_text()) == ["scatter"] * 3
        np.testing.assert_allclose(mean(data, ids), value, 1e-4)
