"""Forward mode, reverse mode, their compositions, and transposition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled_programs import kernels
from transformation_cases import CASES, FUNCTIONAL, IN_PLACE, assert_close, named, over

import jax_maskops as mo

IMPLEMENTATIONS = pytest.mark.parametrize("implementation", ["ffi", "xla"])


def test_the_table_covers_the_public_functions():
    not_operations = {"options", "checked", "CheckError"}
    assert {case.function for case in CASES} == set(mo.__all__) - not_operations


def along_directions(case):
    """A nonlinear loss of one step for each float argument, each in a random direction."""
    arguments = case.arguments("drop", dtype=np.float64)
    function, floats = case.of_floats(case.bound("drop", "ffi"), arguments)
    random = np.random.default_rng(1)
    directions = [random.normal(size=array.shape) for array in floats]

    def loss(steps):
        moved = [array + steps[at] * directions[at] for at, array in enumerate(floats)]
        result = function(*moved)
        return jnp.sum(jnp.sin(jnp.where(jnp.isinf(result), 0, result)) * case.cotangent())

    return loss, np.zeros(len(floats))


@over(FUNCTIONAL, lambda case: case.differentiable)
def test_first_and_second_order_match_finite_differences(case):
    with jax.enable_x64(True):
        loss, origin = along_directions(case)
        first = jax.jit(jax.value_and_grad(loss))
        step = 1e-6
        ahead, behind = (
            [first(origin + sign * step * unit) for unit in np.eye(len(origin))] for sign in (1, -1)
        )
        gradient, hessian = (
            np.array(
                [
                    (np.asarray(a[at]) - np.asarray(b[at])) / (2 * step)
                    for a, b in zip(ahead, behind, strict=True)
                ]
            )
            for at in (0, 1)
        )

        @jax.jit
        def higher(steps):
            along_first = jax.grad(lambda steps: jax.grad(loss)(steps)[0])
            return jax.jacfwd(loss)(steps), jax.hessian(loss)(steps), along_first(steps)

        assert_close([first(origin)[1], *higher(origin)], [gradient, gradient, hessian, hessian[0]])


@over(CASES, lambda case: not case.differentiable)
def test_positions_have_no_derivative(case):
    function, (data,) = case.of_floats(case.bound(), case.arguments())
    assert jax.jvp(function, (data,), (data,))[1].dtype == jax.dtypes.float0
    assert not jax.grad(lambda data: function(data).astype(float).sum())(data).any()


@over(FUNCTIONAL, lambda case: case.linear)
def test_linear_transpose_is_the_pullback_and_transposes_back(case):
    @jax.jit
    def transposed(cotangent, *arguments):
        function, floats = case.of_floats(case.bound("drop"), arguments)
        once = jax.linear_transpose(function, *floats)
        return [*jax.linear_transpose(once, cotangent)(tuple(floats)), *once(cotangent)]

    inputs = case.inputs("drop")
    assert_close(transposed(*inputs), case.expected(*inputs))


# The derivatives by x and by each update of the sum of a scatter into x = [3, 2]. The last index
# is dropped.
@IMPLEMENTATIONS
@pytest.mark.parametrize(
    ("reduce", "include_self", "updates", "by_x", "by_updates"),
    [
        ("amax", True, [3, 3, 1, 9], [1 / 3, 1], [1 / 3, 1 / 3, 0, 0]),
        ("amax", False, [3, 3, 1, 9], [0, 1], [0.5, 0.5, 0, 0]),
        ("amin", False, [np.inf] * 4, [0, 1], [1 / 3, 1 / 3, 1 / 3, 0]),
        ("prod", True, [0, 4, 5, 0], [0, 1], [60, 0, 0, 0]),
        ("prod", True, [0, 0, 5, 7], [0, 1], [0, 0, 0, 0]),
        ("mean", True, [1, 2, 3, 4], [0.25, 1], [0.25, 0.25, 0.25, 0]),
        ("assign", True, [1, 2, 3, 4], [0, 1], [0, 0, 1, 0]),
    ],
)
def test_both_modes_at_ties_and_zeros(
    reduce, include_self, updates, by_x, by_updates, implementation
):
    def total(x, updates):
        index, options = np.array([0, 0, 0, 5]), {"mode": "drop", "implementation": implementation}
        return mo.put_along_axis(x, index, updates, 0, reduce, include_self, **options).sum()

    both = jax.jit(lambda *at: (jax.grad(total, (0, 1))(*at), jax.jacfwd(total, (0, 1))(*at)))
    expected = np.float32(by_x), np.float32(by_updates)
    assert_close(both(np.float32([3, 2]), np.float32(updates)), (expected, expected))


@IMPLEMENTATIONS
def test_third_derivative_of_a_product_of_zeros(implementation):
    def product(factors):
        return mo.segment_prod(factors, np.zeros(3, int), 1, implementation=implementation)[0]

    third = jax.jit(jax.jacrev(jax.jacfwd(jax.grad(product))))(np.zeros(3, np.float32))
    i, j, k = np.indices((3, 3, 3))
    assert_close(third, np.float32((i != j) & (j != k) & (i != k)))


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        ("scatter_add", 0, []),
        ("scatter_add", 2, ["gather"]),
        ("index_copy", 0, ["scatter"]),
        ("index_copy", 2, ["gather", "gather", "scatter"]),
        ("index_reduce-mean", 0, ["scatter"]),
        ("scatter_reduce-prod", 0, ["scatter"]),
        ("scatter_reduce-prod", 2, ["gather", "other_factors"]),
        ("at-max", 0, ["scatter"]),
        ("at-max", 2, ["gather_ties", "scatter"]),
        ("masked_scatter", 0, ["expand"]),
        ("masked_scatter", 2, ["compress"]),
        ("gather_segment_sum-heads", 0, ["propagate"]),
        ("gather_segment_sum-heads", 3, ["edge_dot"]),
        ("gather_segment_reduce-amax", 0, ["propagate_reduce", "propagate_ties"]),
        ("gather_segment_reduce-amax", 3, ["edge_dot_ties", "propagate_reduce"]),
        ("edge_dot", 2, ["propagate"]),
    ],
)
def test_only_the_gradient_that_is_asked_for_is_computed(name, argument, expected):
    (case,) = named(name)
    gradient = jax.grad(lambda *arrays: case.bound("drop", "ffi")(*arrays).sum(), argument)
    assert sorted(kernels(jax.jit(gradient).lower(*case.arguments()).as_text())) == expected


@over(CASES, lambda case: case.checks and case.differentiable)
def test_every_gradient_keeps_the_check(case):
    for argument in case.floats:
        gradient = jax.grad(lambda *arrays: case.bound()(*arrays).sum(), argument)
        # Only a check has a side effect, or a kernel that does the check itself.
        assert "has_side_effect = true" in jax.jit(gradient).lower(*case.arguments()).as_text()


@over(IN_PLACE)
def test_in_place_forms_have_the_same_derivatives(case):
    def derivatives(case):
        function, floats = case.of_floats(case.bound("drop"), case.arguments("drop"))
        gradient = jax.grad(lambda *floats: jnp.sin(function(*floats)).sum(), range(len(floats)))
        return jax.jit(lambda floats: jax.jvp(gradient, floats, floats))(floats)

    name = case.name.replace(case.function, case.function.removesuffix("_"))
    assert_close(derivatives(case), derivatives(*named(name)))


@over(named("scatter", "at-multiply", "index_reduce-mean", "gather_segment_sum-heads"))
def test_complex_derivatives(case):
    """Each of these is holomorphic, so JAX's pullback is the tangent's plain transpose."""
    with jax.enable_x64(True):
        function, real = case.of_floats(case.bound(), case.arguments(dtype=np.float64))
        point, step = ([a + 1j * np.roll(a, shift) for a in real] for shift in (1, 2))
        ahead, behind = (
            np.asarray(function(*(a + size * b for a, b in zip(point, step, strict=True))))
            for size in (1e-6, -1e-6)
        )
        tangent, cotangent = (ahead - behind) / 2e-6, case.cotangent() * np.complex128(1 + 2j)
        forward, reverse = jax.jit(
            lambda: (jax.jvp(function, point, step)[1], jax.vjp(function, *point)[1](cotangent))
        )()
        assert_close(forward, tangent)
        paired = sum(np.sum(np.asarray(a) * b) for a, b in zip(reverse, step, strict=True))
        assert_close(paired, np.sum(cotangent * tangent))
