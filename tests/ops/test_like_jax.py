"""`mo.at` and `mo.segment_*` in place of `x.at` and `jax.ops`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from index_expressions import (
    ANY,
    BASIC,
    ROUTES,
    expressions,
    in_numpy,
    is_window,
    operands,
    seeded_examples,
)
from jax.lax import GatherScatterMode
from op_cases import assert_equals, assert_matches, both_routes, raises_at_run_time

import jax_maskops as mo

METHODS = ["get", "set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"]
MODES = [None, "promise_in_bounds", "drop", "fill", "clip", *list(GatherScatterMode)[:3]]
WITH_WINDOW = st.lists(st.sampled_from([*BASIC, "array"]), max_size=3).flatmap(
    lambda kinds: st.permutations([*kinds, "window"])
)


def beyond(rng, item):
    """An item with some of its indices far out of range."""
    if not isinstance(item, np.ndarray) or item.dtype == bool:
        return item
    return item + rng.choice(np.int32([0, 0, 0, 11, -11]), item.shape)


def compare(expression, method, mode, route, traced):
    rng, shape, index = expression
    assume(not any(np.shape(i) == () and np.asarray(i).dtype == bool for i in index))  # JAX errs
    x, values = operands(rng, shape, in_numpy(index))
    x, values = (jnp.asarray(1 + np.abs(own) / 4, np.float32) for own in (x, values))
    if mode not in (None, "promise_in_bounds", GatherScatterMode.PROMISE_IN_BOUNDS):
        index = tuple(beyond(rng, item) for item in index)
    arguments = {"get": (), "apply": (lambda cell: cell * 2 + 1,)}.get(method, (values,))
    keywords = {"mode": mode} | ({"fill_value": 7} if (method, mode) == ("get", "drop") else {})

    def ours(x):
        return getattr(mo.at(x)[index], method)(*arguments, **keywords, **route)

    # JAX ignores the stride of a window that has a static start.
    is_strided = any(is_window(item) and item.stride > 1 for item in index)
    expected = getattr(x.at[in_numpy(index) if is_strided else index], method)(
        *arguments, **keywords
    )
    assert_matches((jax.jit(ours) if traced else ours)(x), expected, f"{index}")


@pytest.mark.parametrize("method", METHODS)
@seeded_examples(24)
@given(expressions(ANY), st.sampled_from(MODES), ROUTES, st.booleans())
def test_every_method_and_mode(method, expression, mode, route, traced):
    compare(expression, method, mode, route, traced)


@seeded_examples(120)
@given(expressions(WITH_WINDOW), st.sampled_from(METHODS), st.sampled_from(MODES), ROUTES)
def test_windows(expression, method, mode, route):
    compare(expression, method, mode, route, traced=False)


@pytest.mark.parametrize("mode", ["drop", "fill", "clip"])
@pytest.mark.parametrize("rows", [slice(None), np.array([7, 2])], ids=["block", "sparse"])
def test_a_window_that_juts_out_is_dropped_or_moved_as_a_whole(rows, mode):
    x = jnp.arange(100.0).reshape(20, 5)

    def run(at, start):
        cells = at[rows, jax.ds(start, 2)]
        return cells.get(mode=mode, fill_value=-1), cells.add(jnp.array([1.0, 2.0]), mode=mode)

    starts = jnp.arange(-7, 7)
    found, expected = (jax.lax.map(functools.partial(run, at), starts) for at in (mo.at(x), x.at))
    jax.tree.map(assert_matches, found, expected)


@pytest.mark.parametrize("start", [-6, -1, 4, 2**31 - 1])
def test_a_window_that_juts_out_is_an_error(start):
    write = jax.jit(lambda k: mo.at(jnp.zeros(5, int))[jax.ds(k, 2)].set(1))
    assert_equals(write(-2), [0, 0, 0, 1, 1])
    with raises_at_run_time(rf"jax.ds\({start}, 2\) is out of range for axis 0 with size 5"):
        write(start).block_until_ready()
    with pytest.raises(mo.CheckError) as caught:
        mo.checked(write)(start)
    assert_equals(caught.value.result, [0] * 5)


def test_a_window_is_one_slice_without_indices():
    def step(x, row, k, v):
        return mo.at(x)[row, jax.ds(k, 8), 1:3].add(v), mo.at(x)[row, jax.ds(k, 8)].get()

    text = jax.jit(step).lower(jnp.zeros((64, 64, 4)), 1, 2, jnp.ones((8, 2))).as_text()
    assert "dynamic_update_slice" in text
    assert not any(word in text for word in ("iota", "scatter", "gather"))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint16", "bool", "complex64"])
@both_routes
def test_fill_reads_jax_s_default_everywhere(dtype, route):
    x, ids = jnp.ones(3, dtype), jnp.array([1, 3])
    expected = x.at[ids].get(mode="fill")
    for read in (mo.gather, mo.index_select):
        assert_matches(read(x, 0, ids, mode="fill", **route), expected)
    assert_matches(mo.take_along_dim(x, ids, 0, mode="fill", **route), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64"])
def test_clip_takes_any_integer_type(dtype):
    limits, x = np.iinfo(dtype), jnp.arange(200)
    ids = np.array([limits.min, 5, limits.max], dtype)
    expected = [0, 5, min(limits.max, 199)]
    assert_equals(mo.index_select(x, 0, ids, mode="clip"), expected)
    assert_equals(mo.gather_segment_sum(x, ids, np.arange(3), 3, mode="clip"), expected)
    assert_equals(mo.index_select(x, 0, mo.Segments(ids, 200, mode="clip")), expected)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
@pytest.mark.parametrize("mode", ["fill", "drop", "clip"])
def test_segments_take_jax_s_positional_arguments(name, mode):
    data, ids = jnp.arange(1.0, 7), jnp.array([2, 0, -1, 2, 9, 0])
    ours, theirs = (getattr(module, f"segment_{name}") for module in (mo, jax.ops))
    # The hints are false, and must change nothing.
    assert_matches(ours(data, ids, 4, True, True, 2, mode), theirs(data, ids, 4, mode=mode))
    assert_matches(ours(data, abs(ids)), theirs(data, abs(ids)))
    with pytest.raises(TypeError, match="num_segments is needed when segment_ids is traced"):
        jax.jit(ours)(data, ids)


def test_out_sharding():
    with jax.set_mesh(jax.make_mesh((2,), ("p",))):
        x, ids = jnp.arange(4.0), jnp.array([3, 1])
        results = [
            mo.at(x)[ids].get(out_sharding=jax.P("p")),
            mo.at(x)[ids].add(1, out_sharding=jax.P("p")),
            mo.segment_sum(x[:2], ids, 4, out_sharding=jax.P("p")),
        ]
    assert [own.sharding.spec for own in results] == [jax.P("p")] * 3
    assert [own.tolist() for own in results] == [[3, 1], [0, 2, 2, 4], [0, 1, 0, 0]]


def test_integers_divide_into_floats():
    assert_matches(mo.at(jnp.arange(3))[1].divide(2), jnp.arange(3).at[1].divide(2))


@pytest.mark.parametrize("selects", [[True, False, True], [False] * 3])
def test_apply_lets_no_nan_from_other_cells_into_a_gradient(selects):
    x, mask = jnp.array([4.0, -1.0, 16.0]), np.array(selects)

    def loss(x, scale, index, **options):
        return mo.at(x)[index].apply(lambda cell: scale * jnp.sqrt(cell), **options).sum()

    expected = np.where(mask, [0.5, 0, 0.25], 1), 6 * mask.any()
    gradient = jax.grad(loss, (0, 1))
    padded = np.where(mask, np.arange(3), 3)
    for found in (
        jax.jit(gradient)(x, 2.0, mask),
        gradient(x, 2.0, padded, mode="drop", unique_indices=True),
    ):
        jax.tree.map(np.testing.assert_allclose, found, expected)


def test_apply_sees_a_function_s_current_state():
    state = {"step": 1}

    def add_step(cell):
        return cell + state["step"]

    for index in (np.array([0, 0]), np.array([True, False]), 0):
        for state["step"] in (1, 2):
            times = 2 if np.size(index) == 2 and index.dtype != bool else 1
            assert_equals(mo.at(jnp.zeros(2))[index].apply(add_step), [times * state["step"], 0])


MOVES = {
    "at": lambda x, ids, v: mo.at(x)[ids].set(v),
    "at mask": lambda x, ids, v: mo.at(x)[np.array([0, 1, 1], bool)].set(v[::-1]),
    "at move": lambda x, ids, v: mo.at(x)[np.arange(3) > 0].set(mo.at(v[::-1])[ids > 0]),
    "index_copy": lambda x, ids, v: mo.index_copy(x, 0, ids, v),
    "index_fill": lambda x, ids, v: mo.index_fill(mo.index_fill(x, 0, 2, v[0]), 0, 1, v[1]),
    "scatter": lambda x, ids, v: mo.scatter(x, 0, ids, v),
    "put_along_axis": lambda x, ids, v: mo.put_along_axis(x, ids, v, 0),
    "masked_scatter": lambda x, ids, v: mo.masked_scatter(x, np.arange(3) > 0, v[::-1]),
    "index_select": lambda x, ids, v: mo.index_select(jnp.concat([x, v]), 0, [0, 4, 3]),
    "at get": lambda x, ids, v: mo.at(jnp.concat([x, v]))[[0, 4, 3]].get(),
    "masked_select": lambda x, ids, v: mo.masked_select(
        jnp.concat([x, v[::-1]]), np.array([1, 0, 0, 1, 1], bool)
    ),
}


@pytest.mark.parametrize("dtype", ["key", "int4", "uint4", "float4_e2m1fn"])
@pytest.mark.parametrize("name", MOVES)
def test_keys_and_four_bit_types_move(name, dtype):
    values = (
        jax.random.split(jax.random.key(0), 5) if dtype == "key" else jnp.arange(5).astype(dtype)
    )
    ids = jnp.array([2, 1])
    for move in (MOVES[name], jax.jit(MOVES[name])):
        found = move(values[:3], ids, values[3:])
        assert found.dtype == values.dtype
        assert jnp.all(found == values[np.array([0, 4, 3])])


def test_keys_and_four_bit_types_have_no_arithmetic():
    for x in (jax.random.split(jax.random.key(0)), jnp.ones(2, jnp.int4)):
        for update in ("add", "subtract", "max"):
            with pytest.raises(TypeError, match=f"dtype {x.dtype} has no"):
                getattr(mo.at(x)[0], update)(x[1])
        with pytest.raises(TypeError, match=f"dtype {x.dtype} has no"):
            mo.segment_sum(x, [0, 0], 1)
    with pytest.raises(TypeError, match="cannot cast values"):
        mo.at(jax.random.split(jax.random.key(0)))[0].set(0)


@pytest.mark.parametrize(
    "name", [name for name in MOVES if "select" not in name and "get" not in name]
)
def test_a_weak_type_survives(name):
    for x in (jnp.full(3, 2.0), jnp.full(3, 2.0, np.float32)):
        assert MOVES[name](x, jnp.array([2, 1]), jnp.ones(2)).weak_type == x.weak_type


def test_what_to_write_instead():
    x = jnp.zeros(4)
    with pytest.raises(TypeError, match=r"write x = mo.at\(x\)\[index\].set\(values\)"):
        mo.at(x)[0] = 1
    with pytest.raises(TypeError, match=r"jax.ds\(start, size\)"):
        jax.jit(lambda k: mo.at(x)[k : k + 2].get())(1)
    positions = np.array([0, 0, 1, 1], np.uint8)
    with pytest.raises(TypeError, match=r"astype\(bool\) or index.astype\(int\)"):
        mo.index_put(x, (positions,), 1)
    assert_equals(mo.at(x)[positions].add(1), [2, 2, 0, 0])


@pytest.mark.parametrize(
    ("flag", "call"),
    [
        ("include_self", lambda **o: mo.scatter_reduce([1.0], 0, [0], [1.0], "sum", **o)),
        ("include_self", lambda **o: mo.index_reduce([1.0], 0, [0], [1.0], "sum", **o)),
        ("broadcast", lambda **o: mo.put_along_axis([1.0], [0], 1.0, 0, **o)),
        ("accumulate", lambda **o: mo.index_put([1.0], (0,), 1.0, **o)),
        ("wrap_negative_indices", lambda **o: mo.index_fill([1.0], 0, [0], 1.0, **o)),
        ("unique_indices", lambda **o: mo.at([1.0])[0].set(1.0, **o)),
        ("indices_are_sorted", lambda **o: mo.segment_sum([1.0], [0], **o)),
        ("deterministic", lambda **o: mo.gather([1.0], 0, [0], **o)),
        ("as_tuple", lambda **o: mo.nonzero([1.0], **o)),
    ],
)
def test_a_flag_is_a_bool(flag, call):
    assert np.array_equal(call(**{flag: np.True_}), call(**{flag: True}))
    for other in ("False", 1):
        with pytest.raises(TypeError, match=f"{flag} is {other!r}; expected a bool"):
            call(**{flag: other})


def test_a_window_and_a_slice_with_the_same_numbers_do_not_share_a_program():
    x = jnp.arange(9)
    assert_equals(jax.jit(lambda x: mo.at(x)[2:3:1].get())(x), [2])
    assert_equals(jax.jit(lambda x, k: mo.at(x)[jax.ds(k, 2, 3)].get())(x, 1), [1, 4])
