"""The paths that only the CUDA kernels have, on a GPU or under the emulator.

Values are small integers, so results are exact in any order unless a test says otherwise.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo
from jax_maskops._primitives.check import UNCHECKED
from jax_maskops._primitives.indexed import OtherFactors
from jax_maskops._shapes.layout import Layout

FFI = {"implementation": "ffi", "mode": "drop"}
UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

# (rows of x, entries, row shape), named for the strategies that they reach
SHAPES = {
    "short": (9, 200, ()),
    "few groups": (5, 5_000, ()),
    "many groups": (3_001, 9_001, (3,)),
    "sparse": (200_003, 1_500, ()),
    "packed rows": (40, 2_500, (24,)),
    "odd rows": (40, 1_100, (17,)),
    "sparse rows": (2_003, 300, (32,)),
}


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def draw(rng, shape, dtype, reduce="sum"):
    """Integers span their type, so that widening and wrapping matter."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) | (
            reduce == "prod"
        )
    if dtype == "bool":
        return rng.random(shape) < (0.98 if reduce in ("prod", "amin") else 0.02)
    values = rng.choice([-1, 1], shape) if reduce == "prod" else rng.integers(-8, 9, shape)
    return (values * rng.choice([1, 1j], shape) if "complex" in dtype else values).astype(dtype)


def skewed_ids(rng, count, bound):
    """A third are for one row, and a few are out of range on either side."""
    return np.where(rng.random(count) < 0.3, bound // 2, rng.integers(-1, bound + 1, count))


def by_segment(x, ids, source, reduce, include_self):
    out = x.copy()
    exact = object if x.dtype.kind in "iu" else np.promote_types(x.dtype, np.float64)
    order = np.argsort(ids, kind="stable")
    rows, starts = np.unique(ids[order], return_index=True)
    for row, values in zip(rows, np.split(source[order], starts[1:]), strict=True):
        if 0 <= row < len(x):
            values = np.concatenate([x[row : row + include_self], values])
            if reduce == "assign":
                out[row] = values[-1]
            elif reduce == "mean":
                total = values.astype(exact).sum(0)
                out[row] = total // len(values) if exact is object else total / len(values)
            else:
                wide = exact if x.dtype.name in FLOATS else x.dtype
                out[row] = UFUNCS[reduce].reduce(values.astype(wide), 0, wide)
    return out


def write(x, ids, source, reduce, include_self=True, deterministic=False):
    if reduce == "assign":
        return mo.index_copy(x, 0, ids, source, **FFI)
    options = {"include_self": include_self, "deterministic": deterministic, **FFI}
    return mo.index_reduce(x, 0, ids, source, reduce, **options)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_reduction_of_every_dtype(shape, dtype):
    rng, (rows, entries, row) = np.random.default_rng(0), SHAPES[shape]
    ids = skewed_ids(rng, entries, rows)
    lacking = {"bool": ["mean"], "complex": ["amax", "amin"]}.get(dtype.rstrip("12468"), [])
    reductions = [name for name in ("assign", "mean", *UFUNCS) if name not in lacking]
    variants = [(name, own, False) for name in reductions for own in (True, False)]
    variants += [(name, True, True) for name in ("sum", "mean", "prod") if dtype in FLOATS]
    data = {
        name: [draw(rng, (n, *row), dtype, name) for n in (rows, entries)] for name in reductions
    }
    run = jax.jit(lambda data, i: [write(data[v[0]][0], i, data[v[0]][1], *v) for v in variants])
    for got, (reduce, include_self, _) in zip(run(data, ids), variants, strict=True):
        x, source = data[reduce]
        expected = by_segment(x, ids, source, reduce, include_self)
        if reduce == "mean" and dtype not in INTEGERS:
            pair = (np.asarray(array).astype(complex) for array in (got, expected))
            np.testing.assert_allclose(*pair, jnp.finfo(dtype).eps.item())
        else:
            assert np.array_equal(got, expected), (reduce, include_self)


@pytest.mark.parametrize("row", [(), (20,)])
@pytest.mark.parametrize("spare", [0, 500_000], ids=["by cell", "by position"])
def test_segments_begin_and_end_around_the_nodes_of_the_tree(row, spare):
    rng = np.random.default_rng(1)
    lengths = [32, 1, 31, 64, 33, 63, 800, 1024, 1023, 1025, 0, 2047, 2, 3000, 66_000, 95]
    ids = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    x, source = (draw(rng, (n, *row), "float32") for n in (len(lengths) + spare, len(ids)))
    got = write(x, ids, source, "sum", deterministic=True)
    assert np.array_equal(got, by_segment(x, ids, source, "sum", True))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 12, 33, 128, 132, 260])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_groups_begin_and_end_around_warps_teams_and_tiles(width, order):
    rng = np.random.default_rng(10)
    lengths = [5, 1, 31, 32, 33, 1, 1, 4, 148, 256, 1, 511, 1024, 3, 1030, *[1] * 300, 2, 9]
    ids = np.repeat(np.arange(len(lengths)) - 1, lengths)  # the first and the last are dropped
    ids = ids if order == "sorted" else rng.permutation(ids)
    x, source = (draw(rng, (n, width), "float32") for n in (len(lengths) - 2, len(ids)))
    assert np.array_equal(write(x, ids, source, "sum"), by_segment(x, ids, source, "sum", True))


def other_factors(factors, ids, bound):
    kernel = OtherFactors(Layout((None,), 1), (bound,), implementation="ffi")
    return np.asarray(kernel(UNCHECKED, factors, ids))


@pytest.mark.parametrize("bound", [6, 2**40], ids=["32-bit keys", "64-bit keys"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_other_factors_across_runs(bound, dtype):
    rng, lengths = np.random.default_rng(2), [1, 31, 33, 2_500, 64, 1_100, 40]
    # The 64-bit keys differ only above bit 32. The last segment is out of range.
    names = np.arange(7) if bound == 6 else np.array([0, 1, 2, 3, 4, 5, 64]) << 34
    ids = rng.permutation(np.repeat(names, lengths))
    factors = draw(rng, len(ids), dtype, "prod")
    factors[rng.integers(len(ids), size=40)] *= 2
    factors[np.flatnonzero(ids == names[5])[7]] = 0
    expected = [
        np.prod(np.delete(np.where(ids == ids[at], factors, 1), at)) * (ids[at] < bound)
        for at in range(len(ids))
    ]
    assert np.array_equal(other_factors(factors, ids, bound), expected)


@pytest.mark.parametrize("method", ["set", "add", "max"])
def test_more_strided_axes_than_a_kernel_parameter_holds(method):
    rng = np.random.default_rng(3)
    x, ids = draw(rng, (4, *[3] * 9), "float32"), rng.integers(0, 4, 3)
    index = (ids, *[slice(None, None, step) for step in (2, -2, 2) * 3])
    source = draw(rng, x[index].shape, "float32")
    expected = x.copy()
    if method == "set":
        expected[index] = source
    else:
        {"add": np.add, "max": np.maximum}[method].at(expected, index, source)
    options = FFI | ({"deterministic": True} if method == "add" else {})
    assert np.array_equal(getattr(mo.at(x)[index], method)(source, **options), expected)
    assert np.array_equal(mo.at(x)[index].get(**FFI), x[index])


def test_more_index_arrays_than_a_kernel_parameter_holds():
    rng = np.random.default_rng(4)
    x, source = draw(rng, (3,) * 7, "float32"), draw(rng, 3_000, "float32")
    indices = rng.integers(-3, 3, (7, 3_000))
    indices[rng.integers(7, size=300), np.arange(300)] = 3
    kept, expected = tuple(indices[:, 300:]), x.copy()
    np.add.at(expected, kept, source[300:])
    assert np.array_equal(mo.at(x)[tuple(indices)].add(source, **FFI), expected)
    assert np.array_equal(mo.at(x)[tuple(indices)].get(**FFI), np.pad(x[kept], (300, 0)))


def test_a_mask_broadcast_along_every_other_of_many_axes():
    rng = np.random.default_rng(5)
    x, mask = draw(rng, (2,) * 13, "float32"), rng.random((2, 1) * 6 + (2,)) < 0.5
    assert np.array_equal(mo.masked_fill(x, mask, 9, implementation="ffi"), np.where(mask, 9, x))
    selected = x[np.broadcast_to(mask, x.shape)]
    assert np.array_equal(mo.masked_select(x, mask, size=selected.size, **FFI), selected)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "mask_shape"),
    [((8_208,), (8_208,)), ((4_099,), (4_099,)), ((70, 32), (70, 1)), ((90, 48), (48,))],
)
def test_batches_of_masks_share_one_ranking(shape, mask_shape, dtype):
    rng, length = np.random.default_rng(6), 1_600
    x, source = draw(rng, (5, *shape), dtype), draw(rng, (5, length), dtype)
    mask = np.stack([rng.random(mask_shape) < density for density in (0.1, 1, 0, 0.5, 0.2)])
    expanded = jax.vmap(lambda *a: mo.masked_scatter(*a, **FFI))(x, mask, source)
    packed = jax.vmap(lambda *a: mo.masked_select(*a, size=length, **FFI))(x, mask)
    for at, cells in enumerate(x.reshape(5, -1).copy()):
        where = np.flatnonzero(np.broadcast_to(mask[at], shape))[:length]
        assert np.array_equal(packed[at], np.pad(cells[where], (0, length - len(where))))
        cells[where] = source[at, : len(where)]
        assert np.array_equal(np.ravel(expanded[at]), cells)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("entries", [40, 4_000])
def test_atomic_sums_keep_subnormal_numbers(entries, dtype):
    def multiples(counts):
        """Of the smallest subnormal number, built from bits because arithmetic may flush."""
        return np.asarray(counts, f"u{np.dtype(dtype).itemsize}").view(dtype)

    ids, cells = np.arange(entries) // 4, entries // 4
    got = write(multiples([3] * cells), ids, multiples([1, 0, 2, 0] * cells), "sum")
    assert np.asarray(got).tobytes() == multiples([6] * cells).tobytes()


def test_a_row_with_subnormal_numbers_keeps_them():
    x, source = (np.tile(np.uint32([n, 0x3F800000, n, n]), (9, 2)).view(np.float32) for n in (3, 2))
    got = np.asarray(write(x, np.arange(9), source, "sum")).view(np.uint32)
    assert np.array_equal(got, np.tile([5, 0x40000000, 5, 5], (9, 2)))


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row", [(), (24,)])
def test_nan_of_either_sign_wins_an_extremum(reduce, dtype, row):
    rng = np.random.default_rng(7)
    ids = np.arange(3_000) % 6
    x, source = (draw(rng, (n, *row), dtype) for n in (6, len(ids)))
    x[0], x[1], source[1_202], source[3], source[4] = np.nan, -np.nan, np.nan, -np.nan, np.inf
    got = np.asarray(write(x, ids, source, reduce)).astype(float)
    assert np.isnan(got[:4]).all()
    assert np.array_equal(got[4:], by_segment(x[4:], ids - 4, source, reduce, True))


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 5), (2, 8), (1, 24), (2, 300)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_batched_message_passing(heads, width, dtype, deterministic):
    rng, nodes, edges = np.random.default_rng(8), 7, 301
    data, cotangent = (draw(rng, (2, nodes, heads, width), dtype, "prod") for _ in range(2))
    weights = draw(rng, (2, edges, heads), dtype, "prod")
    senders, receivers = skewed_ids(rng, edges, nodes), skewed_ids(rng, (2, edges), nodes)

    def run(data, weights, cotangent, receivers):
        def send(data, weights):
            options = {"weights": weights, "deterministic": deterministic, **FFI}
            return mo.gather_segment_sum(data, senders, receivers, nodes, **options)

        total, pull_back = jax.vjp(send, data, weights)
        return total, *pull_back(cotangent)

    sent, received = (ids[..., None] == np.arange(nodes) for ids in (senders, receivers))
    links = np.einsum("es,ber->besr", sent, received).astype(complex)
    expected = (
        np.einsum("besr,beh,bshw->brhw", links, weights, data, optimize=True),
        np.einsum("besr,beh,brhw->bshw", links, weights, cotangent, optimize=True),
        np.einsum("besr,bshw,brhw->beh", links, data, cotangent, optimize=True),
    )
    for pair in zip(jax.vmap(run)(data, weights, cotangent, receivers), expected, strict=True):
        assert np.array_equal(*pair)


def test_a_handler_with_nothing_to_do_joins_a_graph():
    def step(x, _):
        for _ in range(6):  # XLA makes no graph of fewer than five operations
            x = write(jnp.sin(x), jnp.zeros(0, int), jnp.zeros(0), "sum")
        return x, None

    got = jax.lax.scan(step, jnp.zeros(9), length=3)[0]
    assert not got.any()


def test_a_handler_replays_in_a_loop_with_new_values():
    """On a GPU the loop's body is a CUDA graph."""
    rng = np.random.default_rng(9)
    x, source = draw(rng, (50, 24), "float32"), draw(rng, (6, 2_000, 24), "float32")
    ids = skewed_ids(rng, (6, 2_000), 50)
    got = jax.lax.scan(lambda x, step: (write(x, *step, "sum"), None), x, (ids, source))[0]
    assert np.array_equal(got, by_segment(x, ids.ravel(), source.reshape(-1, 24), "sum", True))
