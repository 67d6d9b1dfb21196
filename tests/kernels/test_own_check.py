"""On one device, scatters and gathers check their own indices. Every strategy must notice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

# updates, the size of the indexed axis, and the width of a row
SIZES = [(300, 50, 1), (300_000, 1000, 1), (300, 100_000, 3), (20_000, 20_000, 64)]


@pytest.mark.parametrize("sorted_ids", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(("count", "bound", "width"), SIZES)
def test_one_bad_index_anywhere_raises(count, bound, width, dtype, sorted_ids):
    ids = np.random.default_rng(0).integers(bound, size=count, dtype=np.int32)
    ids = np.sort(ids) if sorted_ids else ids
    x, source = jnp.zeros((bound, width), dtype), jnp.ones((count, width), dtype)
    calls = {
        "index_add": lambda ids: mo.index_add(x, 0, ids, source),
        "index_copy": lambda ids: mo.index_copy(x, 0, ids, source),
        "index_select": lambda ids: mo.index_select(x, 0, ids),
    }
    for name, call in calls.items():
        call(ids).block_until_ready()
        for at, value in [(0, -1), (count // 3, bound + 5), (count - 1, bound)]:
            bad = ids.copy()
            bad[at] = value
            with pytest.raises(Exception, match=f"{name}: index {value} is out of range"):
                call(bad).block_until_ready()


def test_the_separate_check_is_gone_unless_a_gradient_needs_it():
    def total(x, ids):
        return mo.scatter_add(x, 0, ids, 1).sum()

    x, ids = jnp.zeros(10), jnp.arange(1000)
    assert '"maskops_check"' not in jax.jit(total).lower(x, ids).compile().as_text()
    for function in (jax.grad(total), jax.value_and_grad(total)):
        with pytest.raises(Exception, match="index 999 is out of range"):
            jax.block_until_ready(jax.jit(function)(x, ids))


def test_a_mapped_kernel_checks_itself():
    select = jax.jit(jax.vmap(lambda x, ids: mo.index_select(x, 0, ids)))
    x, ids = jnp.zeros((2, 999, 8)), jnp.arange(2000).reshape(2, 1000) % 1000
    assert '"maskops_check"' not in select.lower(x, ids).compile().as_text()
    with pytest.raises(Exception, match="index 999 is out of range"):
        select(x, ids).block_until_ready()


def test_xlas_gather_is_still_checked_when_the_gradients_kernel_is_optimised_away():
    @jax.jit
    def read(x, ids):
        rows, pull_back = jax.vjp(lambda x: mo.index_select(x * 2, 0, ids), x)
        return rows, jnp.where(False, pull_back(rows)[0], x)

    x, ids = jnp.zeros((999, 8)), jnp.arange(1000)
    assert "maskops_scatter" in read.lower(x, ids).as_text()
    assert "maskops_scatter" not in read.lower(x, ids).compile().as_text()
    with pytest.raises(Exception, match="index 999 is out of range"):
        jax.block_until_ready(read(x, ids))


def test_padding_of_a_mapped_selection_is_no_bad_index():
    """Its gather follows the check of a count, which says nothing about the gather's indices."""
    x, masks = jnp.arange(1.0, 1201).reshape(600, 2), jnp.arange(600) < jnp.array([[1], [2]])
    for size in (2, 500):
        rows = jax.vmap(lambda mask, size=size: mo.at(x)[mask].get(size))(masks)
        assert rows[:, :2].tolist() == [[[1, 2], [0, 0]], [[1, 2], [3, 4]]]
        assert not rows[:, 2:].any()
