"""A check runs exactly when the program says, whatever the sizes and the route."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import error_of, every_implementation
from jax import lax

import jax_maskops as mo

either_size = pytest.mark.parametrize("count", [4, 1000])  # plain JAX, and the kernels


@every_implementation
@either_size
def test_an_error_is_not_lost_when_xla_drops_the_kernel(count, implementation):
    def total(x, ids):
        return mo.index_add(x, 0, ids, jnp.ones((count, 8)), implementation=implementation).sum()

    @jax.jit
    def step(x, ids):
        loss, gradient = jax.value_and_grad(total)(x, ids)
        return gradient, jnp.where(False, loss, 0.0)

    assert "index 999 is out of range" in error_of(step, jnp.zeros((50, 8)), jnp.full(count, 999))


@every_implementation
@either_size
def test_a_loop_raises_only_if_it_runs(count, implementation):
    @jax.jit
    def repeat(x, ids, steps):
        def add(_, total):
            return total + mo.index_select(x, 0, ids, implementation=implementation).sum()

        return lax.fori_loop(0, steps, add, 0.0)

    x, ids = jnp.ones((500, 8)), jnp.full(count, -1)
    assert repeat(x, ids, 0) == 0
    assert "index -1 is out of range" in error_of(repeat, x, ids, 1)


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_the_gradient_of_a_scan_raises_only_if_it_has_steps(wrap):
    def repeat(x, ids, scales):
        def add(total, scale):
            return total + scale * mo.index_select(x, 0, ids).sum(), None

        return lax.scan(add, 0.0, scales)[0]

    for function in (wrap(jax.grad(repeat)), wrap(jax.value_and_grad(repeat))):
        assert error_of(function, jnp.ones(3), jnp.array([7]), jnp.ones(0)) is None
        assert "index 7" in error_of(function, jnp.ones(3), jnp.array([7]), jnp.ones(2))


def test_the_value_named_does_not_depend_on_how_threads_divide_the_indices():
    ids = np.zeros(1 << 21, np.int32)
    ids[[0, 9, -9, -1]] = -4, 12, 15, -6
    assert "index 15 is" in error_of(mo.index_select, jnp.ones(3), 0, ids)
    assert "index -6 is" in error_of(mo.index_select, jnp.ones(3), 0, np.minimum(ids, 2))


def test_padding_of_a_mapped_selection_is_no_bad_index():
    """Its gather follows the check of a count, which says nothing about the gather's indices."""
    x, masks = jnp.arange(1.0, 1201).reshape(600, 2), jnp.arange(600) < jnp.array([[1], [2]])
    for size in (2, 500):
        rows = jax.vmap(lambda mask, size=size: mo.at(x)[mask].get(size))(masks)
        assert rows[:, :2].tolist() == [[[1, 2], [0, 0]], [[1, 2], [3, 4]]]
        assert not rows[:, 2:].any()


def test_a_host_callback_raises_the_same_message(host_callback):
    message = error_of(mo.index_select, jnp.ones(3), 0, jnp.array([0, 3]))
    assert "index_select: index 3 is out of range for axis 0 with size 3. If it is meant" in message
    assert host_callback
