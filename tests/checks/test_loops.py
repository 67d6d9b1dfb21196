"""A loop of cheap steps checks its indices after a round of steps, and misses none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import either_type, error_of, like, loop_depths_of_checks
from jax import P, lax
from jax.experimental import io_callback

import jax_maskops as mo
from jax_maskops._lowering import loops

TABLE = np.arange(7, dtype=np.float32)
IDS = np.int32([3, -7, 6, 0, -1, 2, 5, 1])


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(loops, "_MOST_STEPS", 3)


def read(index):
    return mo.at(TABLE)[index].get().sum()


def summed(step, **options):
    """The index depends on the carry, so that it cannot be checked before the loop."""

    def add(total, i):
        return total + step(jnp.where(total < 0, 0, i)), None

    return lambda ids: lax.scan(add, 0.0, ids, **options)[0]


def in_while_loop(ids):
    def step(state):
        return state[0] + 1, state[1] + read(ids[state[0]])

    return lax.while_loop(lambda state: state[0] < len(ids), step, (0, 0.0))[1]


def in_test(ids):
    def goes_on(state):
        return (state[0] < len(ids)) & (read(ids[state[0]]) >= 0)

    def step(state):
        return state[0] + 1, state[1] + jnp.asarray(TABLE)[ids[state[0]]]

    return lax.while_loop(goes_on, step, (0, 0.0))[1]


def in_halves(inner):
    return lambda ids: summed(inner)(ids.reshape(2, -1))


LOOPS = {
    "scan": summed(read),
    "reversed": summed(read, reverse=True),
    "unrolled": summed(read, unroll=3),
    "inner jit": summed(jax.jit(read)),
    "checkpoint": summed(jax.checkpoint(read)),
    "branches": summed(lambda i: lax.cond(i % 2 == 0, read, lambda i: read(i) * 1.0, i)),
    "map": lambda ids: lax.map(lambda i: read(i ^ 0), ids).sum(),
    "vmap": lambda ids: jax.vmap(summed(read))(ids.reshape(2, -1)).sum(),
    "while": in_while_loop,
    "test": in_test,
    "scan in scan": in_halves(summed(read)),
    "while in scan": in_halves(in_while_loop),
    "test in scan": in_halves(in_test),
}


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("name", LOOPS)
def test_a_bad_index_is_found_in_every_step(name, checked):
    jitted = jax.jit(lambda ids: LOOPS[name](ids))
    function = mo.checked(jitted) if checked else jitted
    assert function(IDS) == TABLE[IDS].sum()
    for step in range(len(IDS)):
        bad = (7, -8, 2**31 - 1, -(2**31))[step % 4]
        ids = np.where(np.arange(len(IDS)) == step, np.int32(bad), IDS)
        assert f"index {bad} is out of range" in error_of(function, ids)


@pytest.mark.parametrize("name", LOOPS)
def test_only_the_loop_over_rounds_checks(name):
    def own(ids):
        return LOOPS[name](ids)

    depths = loop_depths_of_checks(own, np.tile(IDS, 2))
    assert max(depths) == 1
    assert jax.jit(own).lower(IDS).as_text().count("stablehlo.while") > 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_every_integer_type_names_its_bad_value(dtype):
    with jax.enable_x64():
        function = jax.jit(summed(lambda i: read(i).astype(float)))
        assert function(np.array([1, 6], dtype)) == 7
        for bad in {7, np.iinfo(dtype).max, np.iinfo(dtype).min or 8}:
            assert f"index {bad} " in error_of(function, np.array([1, bad, 2], dtype))


def test_a_function_that_is_also_called_outside_the_loop_keeps_its_check():
    shared = jax.jit(read)
    function = jax.jit(lambda i, ids, j: shared(i) + summed(shared)(ids) + shared(j))
    assert error_of(function, 1, IDS, 1) is None
    assert "index 8 " in error_of(function, 8, IDS, 1)
    assert "index 9 " in error_of(function, 1, IDS, 9)


@pytest.mark.parametrize("name", ["scan", "while"])
def test_only_the_outermost_cheap_loop_has_rounds(name):
    inner = jax.jit(LOOPS[name])

    def nested(ids):
        return in_halves(inner)(ids)

    def also_alone(ids):
        return nested(ids) + inner(ids[:4] + 1)

    def in_costly_loop(ids, weights):
        return in_halves(lambda own: inner(own) + jnp.sin(weights * own[0]).sum())(ids)

    assert jax.jit(nested).lower(IDS).compile().as_text().count(" while(") == 3
    assert set(loop_depths_of_checks(also_alone, IDS)) == {1}
    assert set(loop_depths_of_checks(in_costly_loop, IDS, like(1 << 27))) == {2}
    assert jax.jit(in_costly_loop).lower(IDS, like(1 << 27)).as_text().count("stablehlo.while") == 3
    assert "index 7 " in error_of(jax.jit(also_alone), IDS)


def test_a_branch_that_is_not_taken_and_a_loop_without_steps_raise_nothing():
    guarded = jax.jit(summed(lambda i: lax.cond(i < 7, read, lambda i: 0.0, i)))
    assert guarded(np.int32([9, 2, 8, 3])) == 5
    repeated = jax.jit(lambda n, i: lax.fori_loop(0, n, lambda _, total: total + read(i), 0.0))
    assert repeated(0, 9) == 0 and repeated(5, 2) == 10


@pytest.mark.parametrize("nested", [False, True])
def test_a_loop_that_a_bad_index_makes_endless_raises(nested):
    def search(start):
        return lax.while_loop(lambda i: read(i) != 2, lambda i: i + 1, start) * 1.0

    function = jax.jit(summed(search) if nested else lambda starts: search(starts[1]))
    assert "is out of range" in error_of(function, np.int32([0, 3]))


def test_the_first_bad_step_of_a_round_is_named():
    assert "index 8 " in error_of(jax.jit(summed(read)), np.int32([8, 99, 0]))


def test_checked_keeps_the_earliest_error_of_several_checks():
    function = mo.checked(jax.jit(summed(lambda pair: read(pair[0]) + read(pair[1]))))
    assert "index 8 " in error_of(function, np.int32([[0, 8], [9, 0], [0, 10]]))
    assert "index 8 " in error_of(function, np.int32([[8, 0], [0, 9], [10, 0]]))


@pytest.mark.parametrize("callback", [jax.pure_callback, io_callback])
def test_no_callback_runs_in_a_step_after_the_bad_one(callback):
    seen = []

    def on_host(i):
        seen.append(int(i))
        return np.float32(0)

    function = jax.jit(summed(lambda i: read(i) + callback(on_host, like(), i)))
    assert "index 8 " in error_of(function, np.int32([8, 1, 2]))
    assert set(seen) <= {8}


def test_a_costly_step_is_checked_at_once():
    def function(ids, weights):
        return summed(lambda i: read(i) + jnp.sin(weights * i).sum())(ids)

    def count_loops(size):
        return jax.jit(function).lower(IDS, like(size)).as_text().count("stablehlo.while")

    assert (count_loops(1 << 10), count_loops(1 << 27)) == (2, 1)


def test_a_loop_without_checks_is_left_as_it_is():
    def function(ids):
        return summed(read)(ids) + summed(lambda i: i * 2.0)(ids)

    assert jax.jit(function).lower(IDS).as_text().count("stablehlo.while") == 3


def test_rounds_copy_neither_a_donated_carry_nor_a_table():
    def function(x, table, ids):
        def step(x, i):
            return mo.at(x)[i ^ 0].add(mo.at(table)[i ^ 0].get()), None

        return lax.scan(step, x, ids)[0]

    lowered = jax.jit(function, donate_argnums=0).lower(*[like(1 << 16, 4)] * 2, IDS)
    assert lowered.as_text().count("stablehlo.while") == 2
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1 << 12


def test_a_gradient_checks_too():
    def loss(table, ids):
        return summed(lambda i: mo.at(table)[i].get())(ids)

    gradient = jax.jit(jax.grad(loss))
    assert gradient(TABLE, IDS).tolist() == np.bincount(IDS % 7, minlength=7).tolist()
    assert "index 7 " in error_of(gradient, TABLE, np.int32([0, 1, 2, 3, 7]))


@pytest.mark.parametrize("manual", [False, True])
@either_type
def test_devices_meet_once_in_a_round(kind, manual):
    def function(ids):
        return lax.map(lambda i: mo.index_select(TABLE, 0, i ^ 0), ids)

    def on_shard(ids):
        return lax.map(lambda i: lax.psum(mo.index_select(TABLE, 0, i ^ 0), "p"), ids)

    mapped = jax.shard_map(on_shard, in_specs=P(None, "p"), out_specs=P())
    ids = np.tile(IDS[:, None] % 7, 4)
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        jitted = jax.jit(mapped if manual else function)
        good = jax.device_put(ids, P(None, "p"))
        assert set(loop_depths_of_checks(jitted, good)) == {1}
        assert jitted.lower(good).as_text().count("stablehlo.while") == 2
        ids[4, 3] = 9
        assert "index 9 " in error_of(jitted, jax.device_put(ids, P(None, "p")))
        assert jitted(jax.device_put(np.ones_like(ids), P(None, "p"))).sum() == 32
