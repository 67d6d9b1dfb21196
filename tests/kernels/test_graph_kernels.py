"""Message passing, edge_dot and Segments at sizes that reach each loop and each way of cutting.

The numbers are small integers, so sums are exact in any order and ties are common.
"""

import jax
import numpy as np
import pytest
from compiled_programs import kernels
from kernel_cases import ids, reaching, runs_cuda_kernels, same_at_every_level

import jax_maskops as mo

OPTIONS = {"mode": "drop", "implementation": "ffi"}
UFUNCS = {"sum": np.add, "mean": np.add, "amax": np.maximum, "amin": np.minimum}


def whole_numbers(rng, shape, dtype="float32"):
    return rng.integers(-3, 4, shape).astype(dtype)


def segments(vector, count):
    return mo.Segments(vector, count, **OPTIONS)


def with_gradients(reduce, count):
    def run(data, weights, cotangent, *ends):
        def send(data, weights):
            keywords = {"weights": weights, "fill_value": None if reduce == "sum" else 9}
            return mo.gather_segment_reduce(data, *ends, count, reduce, **keywords, **OPTIONS)

        result, pull_back = jax.vjp(send, data, weights)
        return result, *pull_back(cotangent)

    return run


def expected(reduce, data, weights, cotangent, senders, receivers):
    """The result and both gradients in float64, by way of the messages."""
    kept = (senders >= 0) & (senders < len(data)) & (receivers >= 0) & (receivers < len(cotangent))
    senders, receivers, own = senders[kept], receivers[kept], weights[kept].astype(float)
    rows = data[senders].astype(float)
    result = np.full(cotangent.shape, {"amax": -np.inf, "amin": np.inf}.get(reduce, 0.0))
    UFUNCS[reduce].at(result, receivers, own * rows)
    shares = own * rows == result[receivers] if reduce[0] == "a" else np.ones(rows.shape)
    counts = np.zeros(result.shape)
    np.add.at(counts, receivers, shares)
    if reduce != "sum":
        shares = shares / counts[receivers]
        result = np.where(counts, result / np.maximum(counts, 1) if reduce == "mean" else result, 9)
    back = shares * cotangent[receivers].astype(float)
    of_data, of_weights = np.zeros(data.shape), np.zeros(weights.shape)
    np.add.at(of_data, senders, own * back)
    shared = tuple(axis for axis in (1, 2) if weights.shape[axis] == 1)
    of_weights[kept] = (rows * back).sum(shared, keepdims=True)
    return result, of_data, of_weights


def check(reduce, nodes, edges, row, weighted, spread, dtype="float32", ordered=False):
    rng = np.random.default_rng(2)
    ends = (
        ids(rng, edges, nodes, "even"),
        ids(rng, edges, nodes + 1, spread.split(",")[0]),
    )
    if spread == "sorted, padded":  # as a sampler leaves them
        ends = ends[0] % nodes, np.where(np.arange(edges) < edges - 9, ends[1].clip(0, nodes), -1)
    if spread == "sorted, after padding":
        ends[1][: edges // 4] = -1
    data, cotangent = (whole_numbers(rng, (n, *row), dtype) for n in (nodes, nodes + 1))
    arrays = data, whole_numbers(rng, (edges, *weighted)), cotangent
    given = map(segments, ends, (nodes, nodes + 1)) if ordered else ends
    found = same_at_every_level(with_gradients(reduce, nodes + 1), *arrays, *given)
    for got, wanted in zip(found, expected(reduce, *arrays, *ends), strict=True):
        if reduce == "sum":
            assert np.array_equal(got, wanted.astype(got.dtype))
        else:
            tolerance = 1e-2 if got.dtype.itemsize == 2 else 1e-4
            np.testing.assert_allclose(got.astype(float), wanted, tolerance, tolerance)


@pytest.mark.parametrize("ordered", [False, True], ids=["ids", "Segments"])
@pytest.mark.parametrize("reduce", UFUNCS)
@pytest.mark.parametrize(
    ("nodes", "edges", "row", "spread"),
    [
        (5_003, 40_009, (1, 5), "even"),  # groups of many segments, and a sort in several tasks
        (5_003, 40_009, (2, 4), "sorted, padded"),  # no sort
        (5_003, 9_001, (1, 65), "sorted"),  # padding comes first, so a sort
        (7, 9_001, (2, 9), "even"),  # segments in parts
        (503, 30_011, (1, 17), "hot"),  # one in chunks
        (60_013, 1_201, (1, 17), "clustered"),  # most are empty
        (3, 11, (3, 20_011), "even"),  # one row is more than a group
    ],
)
def test_segments_of_every_length(nodes, edges, row, spread, reduce, ordered):
    check(reduce, nodes, edges, row, (row[0], 1), spread, ordered=ordered)


@pytest.mark.parametrize("reduce", ["sum", "amax"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 16, 23, 32, 40, 47, 56, 64, 80, 100, 112, 128])
def test_rows_of_every_width(width, reduce):
    check(reduce, 50, 700, (1, width), (1, 1), "sorted, padded", ordered=True)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 13, 16])
@pytest.mark.parametrize(
    ("nodes", "edges", "spread", "strategies"),
    [
        (50, 700, "even", ["direct"]),
        (90_001, 70_001, "hot", ["direct"]),  # owners, whose edges do not follow each other
        (503, 70_001, "sorted, after padding", ["runs", "tables"]),  # forwards, and backwards
        (30_011, 9_001, "sorted, after padding", ["runs", "direct"]),
    ],
)
def test_narrow_messages_are_scattered_without_a_sort(nodes, edges, spread, strategies, width):
    with reaching(*strategies):
        check("sum", nodes, edges, (1, width), (1, 1), spread)


def test_fewer_narrow_messages_than_receivers_are_scattered_even_in_order():
    with reaching("runs", "direct"):
        check("sum", 30_011, 9_001, (1, 3), (1, 1), "sorted, padded")


@pytest.mark.parametrize(("width", "strategies"), [(1, ["runs", "tables"]), (3, ["tables"])])
def test_only_single_elements_are_scattered_if_their_receivers_ascend(width, strategies):
    with reaching(*strategies):
        check("sum", 503, 70_001, (1, width), (1, 1), "sorted, padded")


def test_a_long_sum_of_narrow_messages_in_a_batch():
    count, rng = 1 << 22, np.random.default_rng(0)
    data = np.float32([0.1, 0.3])[:, None, None] * np.ones((3, 5), np.float32)
    senders, receivers = rng.integers(2, size=(2, count), dtype=np.int32)
    send = jax.vmap(lambda own: mo.gather_segment_sum(own, senders, receivers, 3, **OPTIONS))
    with reaching("tables"):
        found = np.asarray(send(data))
    np.testing.assert_allclose(found, data * np.bincount(receivers, minlength=3)[:, None], 1e-4)


@pytest.mark.parametrize("reduce", ["sum", "amin"])
@pytest.mark.parametrize(
    ("row", "weighted"),
    [
        *(((8, width), (8, 1)) for width in (2, 4, 8, 16, 20)),
        *(((heads, 16), (heads, 1)) for heads in (2, 4)),
        *((row, row) for row in [(1, 3), (1, 7), (2, 16), (3, 23), (4, 32)]),
        ((3, 20), (1, 20)),
    ],
)
def test_weights_of_every_shape(row, weighted, reduce):
    check(reduce, 50, 700, row, weighted, "sorted, padded")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize(
    ("reduce", "row", "weighted"),
    [
        ("sum", (1, 130), (1, 1)),
        ("sum", (2, 33), (2, 33)),
        ("mean", (3, 6), (3, 1)),
        ("amax", (2, 33), (2, 1)),
    ],
)
def test_other_floats(reduce, row, weighted, dtype):
    with jax.enable_x64(dtype == "float64"):
        check(reduce, 50, 2_000, row, weighted, "hot", dtype)


@pytest.mark.parametrize("order", [np.asarray, np.sort])
@pytest.mark.parametrize("ordered", [False, True], ids=["ids", "Segments"])
def test_64_bit_ids(order, ordered):
    rng = np.random.default_rng(2)
    ends = rng.integers(0, 99, 3_000), order(rng.integers(0, 99, 3_000))
    ends[0][0] += 2**32  # out of range
    arrays = [whole_numbers(rng, (n, 1, width)) for n, width in [(99, 16), (3_000, 1), (99, 16)]]
    with jax.enable_x64(True):
        given = (ends[0], segments(ends[1], 99)) if ordered else ends
        found = same_at_every_level(with_gradients("sum", 99), *arrays, *given)
    assert all(map(np.array_equal, found, expected("sum", *arrays, *ends)))


@pytest.mark.parametrize("edges", [3, 700, 9_000])
def test_nans_win_and_share_the_gradient_across_parts_and_chunks(edges):
    data = np.zeros((edges, 9), np.float32)
    data[[1, -1], 0], data[:, 1], data[-1, 2] = np.nan, -np.inf, np.inf
    ends = np.arange(edges), np.zeros(edges, int)
    arrays = data, np.ones(edges, np.float32), np.ones((1, 9), np.float32)
    best, of_data, _ = with_gradients("amax", 1)(*arrays, *ends)
    np.testing.assert_array_equal(best[0, :4], [np.nan, -np.inf, np.inf, 0])
    tied = np.isnan(data) | (data == np.asarray(best))
    np.testing.assert_allclose(of_data, tied / tied.sum(0), 1e-6)


@pytest.mark.parametrize("edges", [3, 700, 9_000])
def test_a_mean_does_not_overflow(edges):
    data = np.float32([[3e38, -3e38, 1, np.inf, 0]])
    zeros = np.zeros(edges, int)
    mean = mo.gather_segment_reduce(data, zeros, zeros, 1, "mean", **OPTIONS)
    np.testing.assert_allclose(mean, data, 1e-4)


@pytest.mark.parametrize("order", [np.asarray, np.sort])
@pytest.mark.parametrize(("size", "count"), [(0, 3), (5, 0), (300_007, 1_009), (1_009, 300_007)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_kernel_orders_ids_as_plain_jax_does(size, count, order, dtype):
    given = order(np.random.default_rng(2).integers(0, count + 1, (2, size), dtype))

    def build(implementation):
        return jax.vmap(
            lambda own: mo.Segments(own, count, mode="drop", implementation=implementation)
        )

    with jax.enable_x64(dtype == np.int64):
        assert runs_cuda_kernels() or kernels(jax.jit(build("ffi")).lower(given).as_text()) == [
            "sort_ids"
        ]
        found, wanted = same_at_every_level(build("ffi"), given), build("xla")(given)
        assert all(map(np.array_equal, *map(jax.tree.leaves, (found, wanted))))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex64"])
@pytest.mark.parametrize(
    ("size", "count", "row", "spread"),
    [
        (100_003, 7, (), "sorted"),
        (100_003, 5_003, (), "sorted"),
        (20_011, 503, (3,), "sorted"),
        (9_001, 5_003, (64,), "even"),
        (9_001, 20_011, (64,), "hot"),
        (3_001, 50, (300,), "even"),
    ],
)
def test_a_scatter_takes_its_runs_from_the_ordering(size, count, row, spread, dtype):
    rng = np.random.default_rng(2)
    index = ids(rng, size, count, spread)
    if spread == "sorted":
        index = np.sort(np.where(index < 0, count, index))
    x, source = (whole_numbers(rng, (n, *row), dtype) for n in (count, size))
    reductions = ["sum"] if dtype == "complex64" else ["sum", "mean", "amax"]

    def run(x, index, source):
        return [mo.index_reduce(x, 0, index, source, reduce, **OPTIONS) for reduce in reductions]

    ordered = segments(index, count)
    with reaching("ordered"):
        found = same_at_every_level(run, x, ordered, source)
    assert all(map(np.array_equal, found, jax.jit(run)(x, index, source)))


def test_narrow_rows_out_of_order_are_scattered_by_their_ids():
    index = np.arange(9_000) % 50
    with reaching("direct"):
        total = mo.segment_sum(np.ones(9_000, np.float32), segments(index, 50), **OPTIONS)
        assert total.tolist() == [180] * 50


NODES, EDGES = 5_000, 9_000
ON_SEGMENTS = {
    "sum": lambda x, s: mo.gather_segment_sum(x, np.arange(EDGES) % NODES, s, **OPTIONS),
    "gradient of a sum": jax.grad(
        lambda x, s: (
            mo.gather_segment_sum(x, s, np.arange(EDGES) % NODES, NODES, **OPTIONS) * x
        ).sum()
    ),
    "amax": lambda x, s: mo.gather_segment_reduce(
        x, np.arange(EDGES) % NODES, s, None, "amax", **OPTIONS
    ),
    "segment_sum": lambda x, s: mo.segment_sum(x[np.arange(EDGES) % NODES], s, **OPTIONS),
    "gradient of a read": jax.grad(lambda x, s: (mo.index_select(x, 0, s, **OPTIONS) ** 2).sum()),
    "edge_dot": lambda x, s: mo.edge_dot(x, s, x, np.arange(EDGES) % NODES, **OPTIONS),
}


def doctored(ordered, ordering):
    leaves, structure = jax.tree.flatten(ordered)
    return structure.unflatten([leaves[0], ordering])


@pytest.mark.parametrize("name", [name for name in ON_SEGMENTS if name != "edge_dot"])
def test_kernels_read_the_ordering_and_do_not_sort_again(name):
    rng = np.random.default_rng(2)
    x, run = whole_numbers(rng, (NODES, 64)), jax.jit(ON_SEGMENTS[name])
    one, other = (segments(rng.integers(NODES, size=EDGES), NODES) for _ in range(2))
    assert not np.array_equal(run(x, doctored(one, jax.tree.leaves(other)[1])), run(x, one))


@pytest.mark.parametrize("name", ON_SEGMENTS)
def test_kernels_survive_an_ordering_of_any_numbers(name):
    """Each part is spoilt in turn. Afterwards a sound one still gives its result."""
    rng = np.random.default_rng(2)
    x, run = whole_numbers(rng, (NODES, 64)), jax.jit(ON_SEGMENTS[name])
    sound = segments(rng.integers(NODES, size=EDGES), NODES)
    before = np.asarray(run(x, sound))
    for part in np.s_[:EDGES, EDGES : 2 * EDGES, 2 * EDGES + 1 : -1, -2:-1, -1:, :]:
        for low, high in [(-(2**31), 2**31), (0, 2 * EDGES)]:
            ordering = np.array(jax.tree.leaves(sound)[1])
            ordering[part] = rng.integers(low, high, ordering[part].shape)
            run(x, doctored(sound, ordering)).block_until_ready()
    assert np.array_equal(run(x, sound), before)


@pytest.mark.parametrize("ordered", [False, True], ids=["ids", "Segments"])
@pytest.mark.parametrize("row", [(1, 16), (1, 32), (1, 64), (3, 43), (40, 1), (2, 5)])
def test_edge_dot(row, ordered):
    rng = np.random.default_rng(2)
    a, b = (whole_numbers(rng, (n, *row)) for n in (NODES, 99))
    a_ids, b_ids = ids(rng, EDGES, NODES, "even"), rng.integers(99, size=EDGES)
    given = segments(a_ids, NODES) if ordered else a_ids
    found = same_at_every_level(lambda *arrays: mo.edge_dot(*arrays, **OPTIONS), a, given, b, b_ids)
    kept = (a_ids >= 0) & (a_ids < NODES)
    assert np.array_equal(found, (a[a_ids * kept] * b[b_ids]).sum(-1) * kept[:, None])
