"""What the compiled program holds: no copy of x, and nothing expanded."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

ROWS, WIDTH = 4096, 512


def like(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


X, IDS, NEW = like(ROWS, WIDTH), like(8, dtype="int32"), like(8, WIDTH)
X_BYTES = ROWS * WIDTH * 4


def compiled(function, *args, **options):
    return jax.jit(function, **options).lower(*args).compile()


def scratch_bytes(program):
    return program.memory_analysis().temp_size_in_bytes


def makers_of_x(program):
    """The kinds of instruction that produce an array as large as x."""
    return set(re.findall(rf"= \w+\[{ROWS},{WIDTH}\]\S* ([\w-]+)\(", program.as_text()))


def assert_in_place(program):
    assert program.memory_analysis().alias_size_in_bytes > 0
    assert scratch_bytes(program) < X_BYTES / 100
    makers = makers_of_x(program) - {"parameter", "get-tuple-element", "bitcast"}
    # Older XLA shows a convert within a gather's fusion. The scratch shows that it builds nothing.
    assert makers - {"convert"} in ({"custom-call"}, {"fusion", "scatter"})


def each_column(ids):
    return jnp.broadcast_to(ids[:, None], NEW.shape)


SMALL_UPDATES = {
    "index_add": lambda ids, new: (0, ids, new),
    "index_copy": lambda ids, new: (0, ids, new),
    "index_fill": lambda ids, new: (0, ids, 0),
    "index_reduce": lambda ids, new: (0, ids, new, "mean"),
    "index_put": lambda ids, new: ((ids, slice(None, None, 2)), new[:, ::2]),
    "scatter": lambda ids, new: (0, each_column(ids), new),
    "scatter_reduce": lambda ids, new: (0, each_column(ids), new, "amax"),
    "put_along_axis": lambda ids, new: (ids[:, None], new, 0),
    "masked_scatter": lambda ids, new: (jnp.arange(ROWS)[:, None] < ids[0], new),
}


@pytest.mark.parametrize("name", SMALL_UPDATES)
def test_a_small_update_does_not_copy_x(name):
    def update(x, *rest):
        return getattr(mo, name)(x, *SMALL_UPDATES[name](*rest))

    def update_ref(ref, *rest):
        getattr(mo, f"{name}_")(ref, *SMALL_UPDATES[name](*rest))

    def scanned(x, ids, new):
        return jax.lax.scan(lambda x, step: (update(x, ids + step, new), None), x, ids)[0]

    assert_in_place(compiled(update, X, IDS, NEW, donate_argnums=0))
    assert_in_place(compiled(scanned, X, IDS, NEW, donate_argnums=0))
    assert_in_place(compiled(update_ref, jax.new_ref(jnp.zeros(X.shape)), IDS, NEW))


def test_a_scaled_half_precision_update_does_not_widen_x():
    def step(x, ids, new):
        return mo.index_add(x, 0, ids, new, alpha=-0.1)

    x = like(ROWS, WIDTH, dtype="bfloat16")
    assert_in_place(compiled(step, x, IDS, NEW, donate_argnums=0))


def test_an_eager_update_keeps_the_buffer_of_the_ref():
    ref = jax.new_ref(jnp.zeros(X.shape))
    before = ref.unsafe_buffer_pointer()
    mo.index_add_(ref, 0, np.arange(8), np.ones(NEW.shape))
    assert ref.unsafe_buffer_pointer() == before


@pytest.mark.parametrize("mask_shape", [(ROWS, WIDTH), (ROWS, 1), (WIDTH,)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask, source: mo.masked_scatter(x, mask, source),
        lambda x, mask, source: mo.masked_select(x, mask, size=source.size),
        lambda x, mask, source: mo.masked_fill(x, mask, source[0], implementation="ffi"),
        lambda x, mask, source: mo.masked_scatter(x, jnp.broadcast_to(mask, x.shape), source),
        lambda x, mask, source: jax.vjp(lambda *a: mo.masked_scatter(a[0], mask, a[1]), x, source)[
            1
        ](x),
    ],
)
def test_mask_kernels_need_under_one_percent_of_scratch(function, mask_shape):
    program = compiled(function, X, like(*mask_shape, dtype=bool), like(ROWS // 2, WIDTH))
    assert scratch_bytes(program) < X_BYTES / 100


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: mo.at(x)[ids, ::2].set(1.5),
        lambda x, ids: mo.at(x)[::-1, ids[:WIDTH]].add(x[0]),
        lambda x, ids: mo.at(x)[ids[:, None], ids[:WIDTH]].max(x),
        lambda x, ids: mo.at(x)[ids > 0].set(x[0]),
        lambda x, ids: mo.at(x)[ids > 0].set(x),
        lambda x, ids: mo.at(x)[ids > 0].add(2),
        lambda x, ids: mo.put_along_axis(x, ids[:, None], x[:1], 0),
        lambda x, ids: mo.scatter_add(x, 0, jnp.broadcast_to(ids[:, None], x.shape), x),
        lambda x, ids: mo.gather(x, 0, jnp.broadcast_to(ids[:, None], x.shape)),
        lambda x, ids: mo.segment_sum(x, ids, ROWS),
        lambda x, ids: mo.scatter_reduce(x, 0, jnp.broadcast_to(ids[:, None], x.shape), x, "amax"),
        lambda x, ids: mo.index_reduce(x, 0, ids, jnp.ones_like(x), "mean"),
    ],
)
def test_values_and_indices_are_not_expanded(function):
    assert scratch_bytes(compiled(function, X, like(ROWS, dtype="int32"))) < X_BYTES / 100


def test_selecting_rows_of_an_expression_computes_no_others():
    def select(x, mask):
        return mo.masked_select(x * 2, mask, size=8 * WIDTH)

    assert scratch_bytes(compiled(select, X, like(ROWS, 1, dtype=bool))) < X_BYTES / 20
    x = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH)
    selected = jax.jit(select)(x, np.arange(ROWS)[:, None] % 1000 == 3)
    assert np.array_equal(selected, np.pad(2 * x[3::1000].ravel(), (0, 3 * WIDTH)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_message_passing_builds_no_array_of_messages(dtype):
    nodes, edges, row = 100, 50_000, (2, 64)

    def send(data, weights, *ends):
        return mo.gather_segment_sum(data, *ends, nodes, weights=weights)

    def with_gradients(data, weights, *ends):
        total, pull_back = jax.vjp(lambda *a: send(*a, *ends), data, weights)
        return total, pull_back(total)

    ids = like(edges, dtype="int32")
    args = like(nodes, *row, dtype=dtype), like(edges, 2, dtype=dtype), ids, ids
    assert scratch_bytes(compiled(send if dtype == "int32" else with_gradients, *args)) < 32 * edges


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax"])
@pytest.mark.parametrize("weighted", [(), (8,), (8, 1), (1, 32)])
def test_no_order_of_derivative_builds_messages(reduce, weighted):
    nodes, edges, row = 100, 50_000, (8, 32)

    def third(data, weights, *ends):
        def loss(both):
            sent = mo.gather_segment_reduce(both[0], *ends, nodes, reduce, weights=both[1])
            return jnp.sin(sent).sum()

        def steepness(both):
            return sum((part**2).sum() for part in jax.grad(loss)(both))

        return jax.jvp(jax.grad(steepness), [(data, weights)], [(data, weights)])

    ids, weights = like(edges, dtype="int32"), like(edges, *weighted)
    program = compiled(third, like(nodes, *row), weights, ids, ids)
    assert not re.search(rf"\[{edges},(8,32|32,8|256)\]", program.as_text())
    assert scratch_bytes(program) < 4 * (16 * weights.size + 8 * edges + 60 * nodes * 256)


def test_narrow_messages_are_not_built_for_each_of_a_batch_on_one_graph():
    send = jax.vmap(lambda data, *ends: mo.gather_segment_sum(data, *ends, 100), (0, None, None))
    ids = like(50_000, dtype="int32")
    assert scratch_bytes(compiled(send, like(64, 100), ids, ids)) < 32 * ids.size


def test_one_compilation_for_every_count(caplog):
    x, masks = jnp.arange(37.0), [jnp.arange(37) < count for count in (3, 0, 20, 37)]

    def run(mask, row):
        mo.masked_scatter(x, mask, x)
        mo.masked_select(x, mask, size=37)
        mo.at(x)[mask].set(row / 2)
        mo.at(x)[mask].add(x, mode="drop")
        mo.at(x)[row].set(row)

    with jax.log_compiles():
        run(masks[0], 0)
        assert "Compiling" in caplog.text
        caplog.clear()
        for row, mask in enumerate(masks):
            run(mask, row)
    assert "Compiling" not in caplog.text


CACHE = like(ROWS // 16, 16, WIDTH)
WRITES = {
    "scatter": lambda x, ids, new: mo.index_copy(x, 0, ids, new),
    "mean": lambda x, ids, new: mo.index_reduce(x, 0, ids, new, "mean"),
    "None": lambda x, ids, new: mo.at(x)[None, ids, None].add(new[:, None]),
    "mask": lambda x, ids, new: mo.masked_scatter(x, jnp.arange(ROWS)[:, None] < ids[0], new),
    "masked sum": lambda x, ids, new: mo.at(x)[jnp.arange(ROWS) < ids[8]].add(new[:8]),
    "fill": lambda x, ids, new: mo.masked_fill(x, jnp.arange(ROWS)[:, None] < ids[0], 0),
}
AROUND = {
    "alone": lambda write: write,
    "jit": jax.jit,
    "cond": lambda write: lambda x, i, v: jax.lax.cond(i[0] >= 0, write, lambda x, *_: x, x, i, v),
}


@pytest.mark.parametrize("holder", ["donated", "carry", "ref"])
@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("name", WRITES)
def test_in_place_through_a_reshape(name, around, holder):
    def write(cache, ids, new):
        with mo.options(implementation="ffi"):
            return AROUND[around](WRITES[name])(cache.reshape(X.shape), ids, new).reshape(
                CACHE.shape
            )

    def scanned(cache, ids, new):
        return jax.lax.scan(lambda own, _: (write(own, ids, new), None), cache, length=2)[0]

    def on_ref(ref, ids, new):
        ref[...] = write(ref[...], ids, new)

    ids, new = np.arange(9, dtype=np.int32), np.ones((9, WIDTH), np.float32)
    cache = jnp.arange(X.size, dtype=np.float32).reshape(CACHE.shape)
    expected = cache.reshape(X.shape)
    for _ in range(1 + (holder == "carry")):
        expected = WRITES[name](expected, ids, new)
    held = jax.new_ref(cache) if holder == "ref" else cache
    function = {"donated": write, "carry": scanned, "ref": on_ref}[holder]
    program = compiled(function, held, ids, new, donate_argnums=() if holder == "ref" else 0)
    assert scratch_bytes(program) < X_BYTES / 20
    result = program(held, ids, new)
    assert np.array_equal(held[...] if holder == "ref" else result, expected.reshape(CACHE.shape))


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_in_place_under_vmap_along_any_axis(axis, implementation):
    def write(x, ids, new):
        return mo.index_add(x, 0, ids, new, implementation=implementation)

    shape = [ROWS // 16, WIDTH]
    shape.insert(axis, 16)
    inputs = like(*shape), like(16, 2, dtype="int32"), like(16, 2, WIDTH)
    program = compiled(jax.vmap(write, (axis, 0, 0), axis), *inputs, donate_argnums=0)
    assert scratch_bytes(program) < X_BYTES / 20


@pytest.mark.parametrize(
    "index",
    [
        lambda k: np.s_[k : k + 3],
        lambda k: np.s_[None, ..., k + 6 : k : -2],
        lambda k: np.s_[-k - 4 : -k - 1, k : k + 3],
        lambda k: np.s_[np.array([[3], [1]]), k : k + 3],
        lambda k: np.s_[k, k : k + 6 : 2],
        lambda k: np.s_[k + 7 : k : -6, ::8],
        lambda k: np.s_[np.arange(9), k : k + 3],
        lambda k: np.s_[np.arange(13) % 4 == k % 2 + 1, k : k + 3],
    ],
)
def test_eager_slices_at_every_offset_share_one_compilation(index, caplog):
    x = np.arange(13 * 17, dtype=np.float32).reshape(13, 17)
    on_device, ref = jnp.asarray(x), jax.new_ref(jnp.asarray(x))

    def run(k):
        selected = mo.at(on_device)[index(k)]
        mo.index_put_(ref, np.index_exp[index(k)], 1.0, accumulate=True)
        return selected.get(), selected.add(1.0)

    run(0)
    with jax.log_compiles():
        found = [run(k) for k in range(1, 6)]
    assert "Compiling" not in caplog.text
    total = x.copy()
    total[index(0)] += 1
    for k, (read, added) in enumerate(found, 1):
        expected = x.copy()
        expected[index(k)] += 1
        total[index(k)] += 1
        assert np.array_equal(read, x[index(k)]) and np.array_equal(added, expected)
    assert np.array_equal(ref[...], total)


@pytest.mark.parametrize("reduce", ["sum", "amax", "mean"])
@pytest.mark.parametrize("shape", [(6, 50), (3, 50, 2), (2, 3, 50)])
def test_updates_that_come_from_a_read_of_columns_are_not_transposed(shape, reduce):
    axis, count = shape.index(50), 3000

    def loss(x, ids, implementation=None):
        with mo.options(implementation=implementation):
            read = jnp.sin(mo.index_select(x, axis, ids))
            return jnp.sum(mo.index_reduce(x, axis, ids[::-1], read, reduce) ** 2)

    rng = np.random.default_rng(0)
    x, ids = rng.normal(size=shape).astype(np.float32), rng.integers(50, size=count, dtype=np.int32)
    calls = re.findall(r"@maskops_scatter.* : (.*) ->", jax.jit(loss).lower(x, ids).as_text())
    assert any(
        f"tensor<{count}x{'x'.join(map(str, np.delete(shape, axis)))}xf32>" in c for c in calls
    )
    step = jax.jit(jax.value_and_grad(loss), static_argnums=2)
    for found, expected in zip(step(x, ids), step(x, ids, "xla"), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-3)


def test_updates_from_a_read_with_a_batch_axis_after_its_slices():
    rng = np.random.default_rng(0)
    x, ids = rng.random((5, 8, 8), np.float32), rng.integers(5, size=(200, 1, 8), dtype=np.int32)

    def update(x, ids):
        return mo.put_along_axis(x, ids, mo.take_along_dim(x, ids, 0), 0, "add")

    counts = np.sum(ids == np.arange(5)[:, None, None, None], 1)
    np.testing.assert_allclose(jax.jit(update)(x, ids), x * (1 + counts), 1e-5)
    text = jax.jit(update).lower(x, ids).as_text()
    assert len(re.findall(r"transpose.*-> tensor<200x8x8xf32>", text)) == 1


@pytest.mark.parametrize("implementation", [None, "xla"])
def test_a_row_that_is_broadcast_into_the_updates_is_computed_once(implementation):
    def windowed(rows, ids):
        return mo.segment_sum(rows * jnp.hanning(130), ids, 9, implementation=implementation)

    rows, ids = np.ones((900, 130), np.float32), np.arange(900, dtype=np.int32) % 9
    compiled = jax.jit(windowed).lower(rows, ids).compile()
    assert re.search(r"= f32\[(1,)?130\]\S* fusion\(", compiled.as_text())
    np.testing.assert_allclose(compiled(rows, ids), np.tile(100 * np.hanning(130), (9, 1)), 0, 1e-3)


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ((900, 1, 2), "900x40x2"),
        ((900, 40, 1), "900x40x2"),
        ((1, 1, 2), "1x40x2"),
        ((900, 1, 1), "900x1x1"),
        ((1, 40, 2), "1x40x2"),
    ],
)
def test_broadcast_updates_are_built_only_to_keep_rows_whole(given, passed):
    rng = np.random.default_rng(0)
    x, ids = np.zeros((50, 40, 2), np.float32), rng.integers(50, size=900, dtype=np.int32)
    updates = rng.integers(9, size=given).astype(np.float32)
    lowered = jax.jit(lambda x, i, v: mo.at(x)[i].add(v)).lower(x, ids, updates)
    assert re.search(rf"@maskops_scatter.*, tensor<{passed}xf32>", lowered.as_text())
    found = lowered.compile()(x, ids, updates)
    expected = x.copy()
    np.add.at(expected, ids, updates)
    np.testing.assert_array_equal(found, expected)


def test_the_gradient_of_a_sparse_mean_divides_only_the_rows_that_it_reads():
    def pulled_back(rows, ids, cotangent):
        return jax.vjp(lambda rows: mo.segment_mean(rows, ids, ROWS), rows)[1](cotangent)[0]

    assert scratch_bytes(compiled(pulled_back, NEW, IDS, X)) < X_BYTES / 100
    ids, cotangent = np.int32([5, 9, 5, 0, 5, 5, 9, 7]), np.ones((ROWS, WIDTH), np.float32)
    found = jax.jit(pulled_back)(cotangent[:8], ids, cotangent)
    assert (1 / np.bincount(ids)[ids] == found.T).all()


def test_broadcast_updates_are_not_built_if_they_would_be_huge():
    arrays = like(50, 1000, 2), like(100_000, dtype="int32"), like(100_000, 1, 2)
    assert scratch_bytes(compiled(lambda x, i, v: mo.at(x)[i].add(v), *arrays)) < 1 << 20
