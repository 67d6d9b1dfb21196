"""Values and indices whose length is up to a traced mask."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import assume, given
from hypothesis import strategies as st
from index_expressions import MASKS, ONE_MASK, ROUTES, expressions, seeded_examples
from op_cases import assert_equals, assert_matches, both_routes, raises_at_run_time

import jax_maskops as mo

METHODS = {"set": "assign", "add": "sum", "multiply": "prod", "max": "amax"}


def mask_of(text):
    return np.array([cell == "1" for cell in text])


def with_traced_masks(function, index):
    masks = {at: own for at, own in enumerate(index) if np.asarray(own).dtype == bool}
    return jax.jit(lambda masks: function(tuple(masks.get(*own) for own in enumerate(index))))(
        masks
    )


def selection_axis(shape, index):
    """The last axis of NumPy's result that comes from the masks."""
    cells, wide = np.empty(shape), []
    for item in index:
        if np.asarray(item).dtype == bool and item.ndim:
            wide += [np.zeros(0, int)] * item.ndim
        elif np.asarray(item).dtype == bool:
            wide.append(np.False_)
        else:
            wide.append(item[..., :0] if isinstance(item, np.ndarray) else item)
    return cells[tuple(wide)].shape.index(0)


@seeded_examples(80)
@given(expressions(ONE_MASK | MASKS), st.sampled_from(list(METHODS)), ROUTES, st.booleans())
def test_padded_values_and_selections_against_numpy(expression, method, route, as_selection):
    rng, shape, index = expression
    assume(0 not in shape)
    x = rng.normal(size=shape).astype(np.float32)
    assume(x[index].shape.count(0) == 0 or len(x[index].shape) == 1)
    axis, values = selection_axis(shape, index), rng.normal(size=x[index].shape).astype(np.float32)
    count = values.shape[axis]
    is_real = np.arange(count + 2) < count
    is_real = rng.permutation(is_real) if as_selection else is_real
    padded = np.full(reference.moved(values.shape, axis, count + 2), np.nan, np.float32)
    padded[(slice(None),) * axis + (is_real,)] = values

    def update(index):
        def of(padded):
            cells = getattr(mo.at(x)[index], method)
            if as_selection:
                return cells(mo.at(padded)[*[slice(None)] * axis, jnp.array(is_real)], **route)
            return cells(padded, count=jnp.sum(is_real), **route)

        plain = jax.grad(lambda v: getattr(mo.at(x)[index], method)(v, **route).sum())(values)
        return of(padded), jax.grad(lambda padded: of(padded).sum())(padded), plain

    result, gradient, expected = with_traced_masks(update, index)
    assert_matches(result, reference.at_update(x, index, values, METHODS[method]))
    assert_matches(np.compress(is_real, gradient, axis), expected)
    assert not np.compress(~is_real, gradient, axis).any()


@pytest.mark.parametrize("width", [1, 16])
@both_routes
def test_a_move_needs_equal_counts(width, route):
    x, v = jnp.ones((5, width)), jnp.arange(6.0, 10)[:, None].repeat(width, 1).reshape(2, 2, width)

    def move(slots, real, **options):
        moved = jax.jit(lambda s, r: mo.at(x)[s].set(mo.at(v)[r], **options, **route)[:, -1])
        return moved(mask_of(slots), mask_of(real).reshape(2, 2)).block_until_ready()

    assert_equals(move("01110", "1101"), [1, 6, 7, 9, 1])
    assert_equals(move("00000", "0000"), [1] * 5)
    for real, count in (("1100", 2), ("0100", 1), ("0000", 0), ("1111", 4)):
        with raises_at_run_time(f"number of values {count} differs from the number of cells 3"):
            move("01110", real)
    assert_equals(move("01110", "0101", mode="drop"), [1, 7, 9, 1, 1])
    assert_equals(move("01001", "0111", mode="drop"), [1, 7, 1, 1, 8])
    with pytest.raises(mo.CheckError, match="values 1 differs") as caught:
        mo.checked(move)("01110", "0001")
    assert_equals(caught.value.result, [1, 9, 1, 1, 1])


@pytest.mark.parametrize("method", [*METHODS, "subtract", "divide"])
def test_wide_rows_move_without_a_packed_copy(method):
    rng = np.random.default_rng(0)
    x, v = (rng.random((3, n, 64), np.float32) + 1 for n in (200, 100))
    slots, real = (
        rng.permutation(600).reshape(3, 200) < 99,
        rng.permutation(300).reshape(3, 100) < 99,
    )

    def move(x, v, slots, real):
        return getattr(mo.at(x)[slots], method)(mo.at(v)[real])

    def with_gradients(function):
        result, pull_back = jax.vjp(function, x, v)
        return result, pull_back(result)

    found = with_gradients(lambda x, v: jax.jit(move)(x, v, slots, real))
    expected = with_gradients(lambda x, v: getattr(mo.at(x)[slots], method)(v[real]))
    jax.tree.map(assert_matches, found, expected)
    memory = jax.jit(move).lower(x, v, slots, real).compile().memory_analysis()
    assert memory.temp_size_in_bytes < v.nbytes / 2


def test_counts_too_large_for_32_bits_together_are_both_named():
    slots, real = np.arange(100_000) < 70_001, np.arange(100_000) < 70_000
    x = jnp.zeros(100_000)
    with raises_at_run_time("values 70000 differs from the number of cells 70001"):
        mo.at(x)[slots].set(mo.at(x)[real]).block_until_ready()


@both_routes
def test_count(route):
    def write(count, values=(6.0, 7.0, 8.0), **options):
        cells = mo.at(jnp.ones(4))[mask_of("0101")]
        return jax.jit(lambda n: cells.set(values, count=n, **options, **route))(count).tolist()

    assert write(2) == [1, 6, 1, 7]
    with raises_at_run_time("number of values 3 differs from the number of cells 2"):
        write(3)
    for count in (-1, 2):  # a single value is not broadcast
        with raises_at_run_time(f"count {count} does not fit 1 values"):
            write(count, [6.0])
    assert [write(count, mode="drop") for count in (-1, 1, 9)] == [[1] * 4, [1, 6, 1, 1], write(2)]


@pytest.mark.parametrize("index", [np.array([3, 0, 3]), slice(3, 0, -1), ...], ids=str)
def test_a_selection_into_an_index_of_known_length(index):
    x, v = np.ones(4 - (index is ...), np.float32), jnp.arange(5.0, 10)

    def move(real, **options):
        return jax.jit(lambda r: mo.at(x)[index].set(mo.at(v)[r], **options))(
            mask_of(real)
        ).tolist()

    cells = np.arange(len(x))[index]
    assert move("10101") == reference.at_update(x, cells, [5, 7, 9], "assign").tolist()
    assert (
        move("10100", mode="drop") == reference.at_update(x, cells[:2], [5, 7], "assign").tolist()
    )
    with raises_at_run_time("number of values 2 differs from the number of cells 3"):
        move("10100")


@both_routes
def test_masks_beside_each_other_broadcast_their_counts(route):
    x = np.arange(12).reshape(3, 4)

    def read(rows, columns, size=3, **options):
        get = jax.jit(lambda r, c: mo.at(x)[r, c].get(size, -1, **options, **route))
        return get(mask_of(rows), mask_of(columns)).tolist()

    assert read("101", "0110") == [1, 10, -1]
    assert read("010", "1101") == [4, 5, 7]
    assert read("010", "0000") == [-1] * 3
    assert read("101", "1101", mode="drop") == [0, 9, -1]
    with raises_at_run_time("a mask that selects 3 cells does not broadcast with 2 indices"):
        read("101", "1101")
    with raises_at_run_time("size 2 is too small: the masks select 3"):
        read("010", "1101", 2)
    with raises_at_run_time("index 4 is out of range for axis 1"):
        jax.jit(lambda r, c: mo.at(x)[r, c].set(0))(mask_of("101"), np.array([4])).tolist()
    with pytest.raises(TypeError, match="size is needed"):
        read("101", "0110", None)


def test_fill_value_is_a_row():
    x, row = np.zeros((2, 3, 2)), np.array([[1, 2], [3, 4]])
    found = mo.at(x)[:, mask_of("010")].get(2, fill_value=row)
    assert_equals(found, [[[0, 0], [1, 2]], [[0, 0], [3, 4]]])
    assert_equals(mo.at(x)[:, [0, 3]].get(fill_value=row, mode="drop"), found)
    with pytest.raises(ValueError, match=r"fill_value of shape \(3,\) to shape \(2, 2\)"):
        mo.at(x)[:, mask_of("010")].get(3, fill_value=np.ones(3))


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, "no mask or index array", lambda at, m: at[:2].set([1.0], count=1)),
        (ValueError, "no axis to count along", lambda at, m: at[m].set(1.0, count=1)),
        (ValueError, "expected a scalar", lambda at, m: at[m].set([[1.0]], count=[1])),
        (TypeError, "count of its own", lambda at, m: at[m].set(at[m], count=1)),
        (ValueError, "expected the same axis", lambda at, m: at[m].set(at[:, m])),
    ],
)
def test_refusals(error, match, call):
    with pytest.raises(error, match=match):
        call(mo.at(jnp.zeros((2, 2))), mask_of("10"))
