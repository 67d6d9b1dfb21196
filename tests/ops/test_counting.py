"""What the random calls leave out of nonzero, bincount and repeat_interleave."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from op_cases import assert_equals, both_routes, raises_at_run_time

import jax_maskops as mo


def test_sizes_come_from_concrete_arrays():
    x = np.array([[0, 3, 0], [1, 0, 1]])
    assert_equals(mo.nonzero(x), np.argwhere(x))
    assert_equals(mo.nonzero(x, as_tuple=True), np.nonzero(x))
    assert_equals(mo.bincount(x.ravel()), np.bincount(x.ravel()))
    assert_equals(mo.bincount([], minlength=2), [0, 0])
    assert_equals(mo.repeat_interleave(x, [2, 0, 1], 1), np.repeat(x, [2, 0, 1], 1))
    assert_equals(mo.repeat_interleave(x, 2), np.repeat(x, 2))
    for size, call in {
        "size": mo.nonzero,
        "length": mo.bincount,
        "output_size": lambda x: mo.repeat_interleave(x, x),
    }.items():
        with pytest.raises(TypeError, match=f": {size} is needed"):
            jax.jit(call)(x[0])


def test_nonzero_pads_and_sees_subnormal_numbers():
    x = np.array([[1e-45, -0.0], [np.nan, 0]], np.float32)
    assert_equals(mo.nonzero(x), [[0, 0], [1, 0]])
    assert_equals(mo.nonzero(x, size=3, fill_value=-1), [[0, 0], [1, 0], [-1, -1]])
    assert_equals(mo.nonzero(x, size=3, fill_value=(7, 8))[2], [7, 8])
    assert_equals(mo.nonzero(5, as_tuple=True), [[0]])


@pytest.mark.parametrize(
    ("match", "call"),
    [
        ("size 1 is too small: x has 2 elements", lambda v: mo.nonzero(v, size=1)),
        ("index 2 in x is out of range", lambda v: mo.bincount(v, length=2)),
        ("index -1 in x is out of range", lambda v: mo.bincount(v - 1, length=2)),
        (
            "add up to 3; expected output_size, 4",
            lambda v: mo.repeat_interleave(v, v, output_size=4),
        ),
        ("count -1 is out of range", lambda v: mo.repeat_interleave(v, 2 * v - 1, output_size=3)),
    ],
)
def test_errors(match, call):
    with raises_at_run_time(match):
        jax.jit(call)(jnp.array([2, 0, 1])).block_until_ready()


def test_a_total_that_wraps_around_to_the_size_is_an_error():
    size = 1 << 16
    repeats = np.full(size + 1, size, np.int32)
    with raises_at_run_time("expected output_size"):
        mo.repeat_interleave(repeats, repeats, output_size=size).block_until_ready()
    found = mo.repeat_interleave(jnp.arange(1, size + 2), repeats, output_size=size, mode="drop")
    assert np.all(found == 1)


@both_routes
@pytest.mark.parametrize("most", [2, 5, 100])
def test_repeats_across_many_words(most, route):
    repeats = np.random.default_rng(most).integers(0, most, 1000)
    x = np.arange(1000)
    assert_equals(mo.repeat_interleave(x, repeats, **route), np.repeat(x, repeats))
