"""Bad indices on a mesh. A device left waiting in a collective would abort this process."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from check_cases import error_of
from jax import P, lax
from jax.sharding import AxisType

import jax_maskops as mo


def look(table, ids):
    return mo.index_select(table, 0, ids).sum()


def scanned(function):
    return lambda table, ids: lax.map(functools.partial(function, table), ids[:, None]).sum()


def with_custom_vjp(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(
        lambda table, ids: (function(table, ids), table), lambda table, ct: (table * ct, None)
    )
    return wrapped


def with_custom_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: (function(*primals), tangents[0].sum()))
    return wrapped


def beside_a_branch(function):
    """An equal check in a cond must not keep this one from sharing its outcome."""

    def both(table, ids):
        other = lax.cond(ids[0] > 2, look, lambda table, ids: table.sum(), table, ids % 2)
        return jax.jit(function)(table, ids) + other

    return both


INNER = [jax.jit, jax.checkpoint, scanned, with_custom_vjp, with_custom_jvp, beside_a_branch]
INNER += [lambda function: jax.jit(scanned(jax.checkpoint(function)))]


def race_with_a_collective(sorts):
    """The ids are replicated, so the values' all-gather does not depend on the check.

    The sorts delay it, which changes the thread that XLA gives it to.
    """

    @jax.jit
    def step(arrays, ids):
        x, values = arrays
        for _ in range(sorts):
            values = jnp.sort(values * 2, 1)
        return jax.grad(lambda p: jnp.sin(mo.at(p[0])[ids, ::-1].set(p[1])).sum())((x, values))

    arrays = jax.device_put((np.ones((300, 24)), np.ones((12, 24))), P("p"))
    good, bad = jax.device_put((np.arange(12), np.arange(12) + 295), P())
    for _ in range(1000):
        assert "index 306 is out of range" in error_of(step, arrays, bad)
    assert error_of(step, arrays, good) is None


def inside_shard_map(wrap, gradient):
    table = jax.device_put(np.ones((28, 4), np.float32), P("p"))
    total = jax.shard_map(
        lambda table, ids: lax.psum(jnp.sin(wrap(look)(table, ids)), "p"),
        in_specs=P("p"),
        out_specs=P(),
    )
    step = jax.jit(jax.grad(total) if gradient else total)
    for at in range(8):
        ids = np.zeros(8, np.int32)
        assert error_of(step, table, jax.device_put(ids, P("p"))) is None
        ids[at] = 9
        message = error_of(step, table, jax.device_put(ids, P("p")))
        assert "index 9 is out of range" in message and "mo.checked" not in message


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    for kind in (AxisType.Auto, AxisType.Explicit):
        jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,)))
        for sorts in range(4):
            race_with_a_collective(sorts)
    for wrap in INNER:
        inside_shard_map(wrap, gradient=False)
        inside_shard_map(wrap, gradient=True)
    print("every device raised")


if __name__ == "__main__":
    main()
