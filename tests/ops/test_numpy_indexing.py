"""Random index expressions against NumPy."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from index_expressions import ANY, MASKS, ONE_MASK, ROUTES, expressions, operands, seeded_examples
from op_cases import assert_equals, assert_matches, both_routes, raises_at_run_time

import jax_maskops as mo

METHODS = {"set": "assign", "add": "sum", "multiply": "prod", "min": "amin", "max": "amax"}


def check(expression, method, route, traced):
    """Reads, writes and differentiates, with the `traced` items as arguments of jit."""
    rng, shape, index = expression
    x, values = operands(rng, shape, index)
    arguments = {at: item for at, item in enumerate(index) if traced(item)}
    masks = [item for item in arguments.values() if np.asarray(item).dtype == bool]
    advanced = [np.shape(i) for i in index if isinstance(i, np.ndarray) and i.dtype != bool]
    is_open = masks and all(shape[-1:] in ((), (1,)) for shape in advanced)
    size = np.broadcast_shapes(*((int(mask.sum()),) for mask in masks))[0] if is_open else None
    weights = rng.normal(size=x.shape), rng.normal(size=np.shape(x[index]))

    def ours(x, values, arguments):
        cells = mo.at(x)[tuple(arguments.get(at, item) for at, item in enumerate(index))]
        return getattr(cells, method)(values, **route), cells.get(size, **route)

    def numpys(x, values):
        return reference.at_update(x, index, values, METHODS[method]), x[index]

    def loss(results):
        return sum((result * weight).sum() for result, weight in zip(results, weights, strict=True))

    @jax.jit
    def with_gradients(x, values, arguments):
        gradients = jax.grad(lambda *a: loss(ours(*a, arguments)), (0, 1))(x, values)
        return ours(x, values, arguments), gradients

    with jax.enable_x64(True):
        results, gradients = with_gradients(x, values, arguments)
    jax.tree.map(assert_matches, results, numpys(x, values))
    dx, dvalues = rng.normal(size=x.shape), rng.normal(size=values.shape)
    ahead, behind = (
        loss(numpys(np.asarray(x + h * dx), values + h * dvalues)) for h in (1e-7, -1e-7)
    )
    slope = np.vdot(gradients[0], dx) + np.vdot(gradients[1], dvalues)
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-5)


@seeded_examples(150)
@given(expressions(ANY), st.sampled_from(list(METHODS)), ROUTES)
def test_eager(expression, method, route):
    rng, shape, index = expression
    x, values = (np.asarray(array, np.float32) for array in operands(rng, shape, index))
    cells = mo.at(x)[index]
    assert_matches(cells.get(**route), x[index])
    expected = reference.at_update(x, index, values, METHODS[method])
    assert_matches(getattr(cells, method)(values, **route), expected)


@seeded_examples(70)
@given(expressions(ANY), st.sampled_from(list(METHODS)), ROUTES)
def test_traced_indices_with_gradients(expression, method, route):
    check(expression, method, route, lambda item: np.asarray(item).dtype.kind == "i")


@seeded_examples(70)
@given(expressions(ONE_MASK), st.sampled_from(list(METHODS)), ROUTES)
def test_traced_mask_with_gradients(expression, method, route):
    check(expression, method, route, lambda item: np.asarray(item).dtype.kind in "ib")


@seeded_examples(70)
@given(expressions(MASKS), st.sampled_from(list(METHODS)), ROUTES)
def test_traced_masks_beside_other_arrays(expression, method, route):
    check(expression, method, route, lambda item: np.asarray(item).dtype.kind in "ib")


@both_routes
def test_values_along_a_traced_mask_have_length_one_or_the_count(route):
    def add(mode):
        return jax.jit(
            lambda mask, v: mo.at(np.ones((2, 3)))[1, mask].add(v, mode=mode, **route)[1]
        )

    mask = np.array([True, False, True])
    assert_equals(add("raise")(mask, np.array([5])), [6, 1, 6])
    assert_equals(add("drop")(mask, np.array([5, 6, 7])), [6, 1, 7])
    assert_equals(add("drop")(mask | True, np.array([5, 6])), [6, 7, 1])
    for length in (0, 3):
        with raises_at_run_time(f"cannot assign {length} values .* the mask selects 2"):
            add("raise")(mask, np.ones(length)).block_until_ready()


@both_routes
def test_size_pads_the_axis_of_the_mask(route):
    x = np.arange(12).reshape(2, 2, 3)
    read = jax.jit(lambda mask: mo.at(x)[1, :, mask].get(size=3, fill_value=-1, **route))
    assert_equals(read(np.array([True, False, True])), [[6, 9], [8, 11], [-1, -1]])


@pytest.mark.parametrize("implementation", [None, "ffi", "xla"])
@pytest.mark.parametrize("count", [3, 2_000])
def test_unique_indices_change_no_result(count, implementation):
    rng = np.random.default_rng(0)
    ids = rng.permutation(2 * count)[:count]
    ids[:2] = 2 * count  # padding may repeat
    x, values = (rng.random((n, 2), np.float32) for n in (2 * count, count))

    def run(method, ids, **hint):
        def update(x, values):
            options = {"mode": "drop", "implementation": implementation, **hint}
            return getattr(mo.at(x)[ids], method)(values, **options)

        result, pull_back = jax.vjp(update, x, values)
        return result, *pull_back(result)

    # Only an overwrite relies on the hint, so for a maximum it may be wrong.
    for method, own in (("set", ids), ("max", ids // 3)):
        pairs = zip(run(method, own, unique_indices=True), run(method, own), strict=True)
        assert all(np.array_equal(*pair) for pair in pairs)
