"""An index that counts along a whole axis, as in `x[arange(len(x)), i]`, becomes a window."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled_programs import collectives

import jax_maskops as mo

SHAPE = (4, 6, 8)


def ids(bound, *shape):
    return np.random.default_rng(bound).integers(-bound, bound + 1, shape, np.int32)


# name: (the subscript, given a function like arange; the index arrays that its kernel takes)
SUBSCRIPTS = {
    "first": (lambda count: (count(4), ids(6, 4)), 1),
    "second": (lambda count: (ids(4, 9, 1), count(6)), 1),
    "last": (lambda count: (ids(4, 9, 1), ids(6, 9, 1), count(8)), 2),
    "a column": (lambda count: (count(4)[:, None], ids(6, 4, 9)), 1),
    "a row": (lambda count: (count(4), ids(6, 9, 4)), 1),
    "shared indices": (lambda count: (count(4)[:, None], ids(6, 9)), 1),
    "between": (lambda count: (ids(4, 9, 1), count(6), ids(8, 9, 6)), 2),
    "apart": (lambda count: (count(4), slice(1, None, 2), ids(8, 3, 4)), 1),
    "after a slice": (lambda count: (slice(None), count(6), ids(8, 6)), 1),
    "two": (lambda count: (count(4)[:, None], count(6), ids(8, 4, 6)), 1),
    "two, transposed": (lambda count: (count(4), count(6)[:, None], ids(8, 6, 4)), 2),
    "out of order": (lambda count: (ids(4, 8), slice(None), count(8)), 2),
    "repeated": (lambda count: (jnp.broadcast_to(count(4), (3, 4)), ids(6, 3, 4)), 1),
    "repeated alone": (lambda count: (jnp.broadcast_to(count(4), (3, 4)), ids(6, 4)), 2),
    "too short": (lambda count: (count(3), ids(6, 3)), 2),
    "too long": (lambda count: (count(5), ids(6, 5)), 2),
    "backwards": (lambda count: (count(4)[::-1], ids(6, 4)), 2),
    "folded": (lambda count: (count(4).reshape(2, 2), ids(6, 2, 2)), 2),
}


def uses(subscript, implementation):
    def all_of_them(x):
        at, options = mo.at(x)[subscript()], {"mode": "drop", "implementation": implementation}
        read = at.get(**options)
        new = jnp.arange(read.size, dtype=x.dtype).reshape(read.shape) % 5
        return read, [getattr(at, name)(new, **options) for name in ("set", "add", "max")]

    return all_of_them


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_results_are_those_of_any_other_index(name, implementation):
    subscript, _ = SUBSCRIPTS[name]
    x = jnp.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE) % 7
    counted = jax.jit(uses(lambda: subscript(jnp.arange), implementation))
    hidden = jax.jit(uses(lambda: subscript(lambda n: jnp.abs(jnp.arange(n))), implementation))
    jax.tree.map(np.testing.assert_array_equal, counted(x), hidden(x))


@pytest.mark.parametrize("count", [jnp.arange, np.arange])
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_the_kernel_takes_fewer_indices(name, count):
    subscript, expected = SUBSCRIPTS[name]
    read = jax.jit(lambda x: mo.at(x)[subscript(count)].get(mode="drop", implementation="ffi"))
    (operands,) = re.findall(r"@maskops_gather\((.*?)\)", read.lower(jnp.ones(SHAPE)).as_text())
    assert operands.count("%") == 2 + expected


@pytest.mark.parametrize("implementation", [None, "xla"])
@pytest.mark.parametrize("bins", [5, 60_000])
def test_long_sums_with_a_window_between_indices_do_not_stall(bins, implementation):
    def sums(first, last):
        at = mo.at(jnp.zeros((2, 3, bins)))[first, jnp.arange(3), last]
        return at.add(0.1, implementation=implementation)

    count = 300_000
    found = jax.jit(sums)(np.ones((count, 1), np.int32), np.tile([4, 0, 2], (count, 1)))
    expected = np.zeros((2, 3, bins))
    expected[1, [0, 1, 2], [4, 0, 2]] = 0.1 * count
    np.testing.assert_allclose(found, expected, rtol=3e-4)


def test_a_cache_that_is_split_by_request_is_written_without_communication():
    mesh = jax.make_mesh((4,), ("requests",), (jax.sharding.AxisType.Auto,))
    arrays = np.zeros((8, 16, 4), np.float32), np.arange(8) * 2, np.ones((8, 4), np.float32)
    arrays = jax.device_put(arrays, jax.NamedSharding(mesh, jax.P("requests")))
    write = jax.jit(lambda cache, at, new: mo.at(cache)[jnp.arange(8), at].set(new, mode="drop"))
    assert collectives(write.lower(*arrays).compile()) == []
    assert np.argwhere(write(*arrays)[..., 0]).tolist() == [[k, 2 * k] for k in range(8)]
