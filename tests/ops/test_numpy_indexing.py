"""Random index expressions against NumPy."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from op_cases import assert_equals, assert_matches, both_routes, raises_at_run_time

import jax_maskops as mo

METHODS = {"set": "assign", "add": "sum", "multiply": "prod", "min": "amin", "max": "amax"}


def seeded_examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def expressions(draw, kinds):
    """A generator for the data, x's shape, and an index with one item of each of some kinds."""
    rng = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    sizes, bounds = st.sampled_from([3, 2, 4, 1, 3, 2, 5, 0]), st.none() | st.integers(-6, 6)
    together = draw(st.lists(st.sampled_from([3, 2, 1]), min_size=1, max_size=2))
    shape, items = [], []
    for kind in draw(kinds):
        covered = {"new": 0, "mask": draw(st.integers(0, 2)), "rest": draw(st.integers(0, 2))}
        axes = [draw(sizes) for _ in range(covered.get(kind, 1))]
        if kind in ("int", "array"):
            axes = [axes[0] or 1]
            own = [size if rng.random() < 0.7 else 1 for size in together][
                rng.integers(len(together)) :
            ]
            array = rng.integers(-axes[0], axes[0], own, np.int32)
            items.append(array if kind == "array" else int(array.flat[0]))
        elif kind == "mask":
            items.append(np.asarray(rng.random(axes) < 0.6))
        elif kind == "slice":
            step = draw(st.sampled_from([None, -1, 2, -2, 3]))
            items.append(slice(*(draw(bounds) if rng.random() < 0.4 else None for _ in "ab"), step))
        else:
            items.append(None if kind == "new" else ... if ... not in map(_plain, items) else None)
            axes = axes if items[-1] is ... else []
        shape += axes
    shape += draw(st.lists(sizes, max_size=1))
    assume(np.prod(shape) <= 400)
    try:
        np.empty(shape)[tuple(items)]
    except IndexError:  # a mask's count need not broadcast with the arrays
        assume(False)
    return rng, tuple(shape), tuple(items)


def _plain(item):
    return None if isinstance(item, np.ndarray) else item


BASIC = ["slice", "int", "new", "rest"]
ANY = st.lists(st.sampled_from(["array", "slice", "array", "mask", *BASIC]), min_size=1, max_size=5)
ONE_MASK = st.lists(st.sampled_from(BASIC), max_size=4).flatmap(
    lambda k: st.permutations([*k, "mask"])
)
ROUTES = st.sampled_from([{"implementation": name} for name in ("ffi", "xla", None)])


def operands(rng, shape, index):
    """x, and values that broadcast to the selection."""
    x = rng.normal(size=shape)
    selection = [1 if rng.random() < 0.25 else size for size in np.shape(x[index])]
    return x, np.asarray(rng.normal(size=selection[rng.choice([0, 0, 0, 1, 9]) :]))


def check(expression, method, route, traced):
    """Reads, writes and differentiates, with the `traced` items as arguments of jit."""
    rng, shape, index = expression
    x, values = operands(rng, shape, index)
    arguments = {at: item for at, item in enumerate(index) if traced(item)}
    masks = [item for item in arguments.values() if np.asarray(item).dtype == bool]
    size = int(masks[0].sum()) if masks else None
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
