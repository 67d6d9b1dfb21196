"""A loop checks its constants, and a scan its inputs, once before the first step."""

import re

import jax
import numpy as np
import pytest
from check_cases import count_checks, either_type, error_of, like, loop_depths_of_checks
from jax import P, lax

import jax_maskops as mo

TABLE = np.arange(7, dtype=np.float32)
PAIRS = np.int32([[3, 0], [6, 1], [0, 5], [2, 2], [4, 1]])
HALVES = np.float32([0.5, 0.5])


def read(index):
    return mo.at(TABLE)[index].get().sum()


def summed(step, **options):
    return lambda xs: lax.scan(lambda total, x: (total + step(x), None), 0.0, xs, **options)[0]


def with_custom_gradient(pair):
    function = jax.custom_jvp(lambda scale, pair: scale * read(pair))
    function.defjvp(lambda primals, tangents: (function(*primals), tangents[0]))
    return function(1.0, pair)


SCANS = {
    "input": summed(read),
    "reversed": summed(read, reverse=True),
    "unrolled": summed(read, unroll=2),
    "parts": summed(lambda pair: read(pair[0]) + read(pair[1:])),
    "unpacked": summed(lambda pair: sum(map(read, pair))),
    "arithmetic": summed(lambda pair: read(pair.astype(np.int16) * 1 + 3 - 3)),
    "inner jit": summed(jax.jit(read)),
    "checkpoint": summed(jax.checkpoint(read)),
    "custom gradient": summed(with_custom_gradient),
    "constant": lambda pairs: summed(lambda w: w * read(pairs))(HALVES),
    "fori_loop": lambda pairs: lax.fori_loop(0, 4, lambda _, total: total + read(pairs) / 4, 0.0),
    "scan in scan": summed(summed(lambda i: read(i + 0))),
    "constant of an inner scan": summed(lambda pair: summed(lambda w: w * read(pair))(HALVES)),
    "input of an inner scan": lambda pairs: summed(lambda w: w * summed(read)(pairs))(HALVES),
    "vmap": lambda pairs: jax.vmap(summed(read), 1)(pairs).sum(),
}


@pytest.mark.parametrize("name", SCANS)
def test_no_step_checks_and_no_bad_index_is_missed(name):
    function = jax.jit(lambda pairs: SCANS[name](pairs))
    assert set(loop_depths_of_checks(function, PAIRS)) == {0}
    assert function(PAIRS) == PAIRS.sum()
    for at in range(PAIRS.size):
        pairs = PAIRS.copy()
        pairs.flat[at] = 7
        assert "index 7 is out of range" in error_of(function, pairs)


def test_only_the_part_that_a_step_uses_is_checked_and_as_it_uses_it():
    function = jax.jit(summed(lambda pair: read(pair[0] - 10)))
    assert function(np.int32([[12, 99], [13, -99]])) == 5
    assert "index 7 " in error_of(function, np.int32([[12, 0], [17, 0]]))


def test_an_index_from_the_carry_is_still_checked_beside_one_from_the_inputs():
    def walk(table, symbols):
        return lax.scan(lambda at, c: (mo.at(table)[at, c].get(), None), 0, symbols)[0]

    table, function = np.int32([[1, 0], [0, 5]]), jax.jit(walk)
    assert loop_depths_of_checks(walk, table, PAIRS[:, 0]) == [0, 1]
    assert function(table, np.int32([0, 0, 1])) == 0
    assert "index 2 is out of range for axis 1" in error_of(function, table, np.int32([0, 0, 2]))
    assert "index 5 is out of range for axis 0" in error_of(function, table, np.int32([0, 1, 0]))


def nothing(_):
    return 0.0


# Each reads pair[1] if pair[0] is 1, and otherwise leaves it alone.
BRANCHES = {
    "cond": lambda pair: lax.cond(pair[0] == 1, read, nothing, pair[1]),
    "switch": lambda pair: lax.switch(pair[0], [nothing, read, nothing], pair[1]),
    "nested": lambda pair: lax.cond(
        pair[0] > 0, lambda i: lax.cond(pair[0] < 2, read, nothing, i), nothing, pair[1]
    ),
    "scan in a branch": lambda pair: lax.cond(
        pair[0] == 1, lambda i: summed(lambda w: w * read(i))(HALVES), nothing, pair[1]
    ),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_that_the_inputs_choose_is_checked_only_where_it_is_taken(name):
    function, pairs = jax.jit(summed(BRANCHES[name])), np.int32([[0, 9], [1, 4], [5, -9], [1, 2]])
    assert loop_depths_of_checks(function, pairs) == [0]
    assert function(pairs) == 6
    pairs[3, 1] = 8
    assert "index 8 " in error_of(function, pairs)


def test_a_constant_in_a_branch_that_no_step_takes_raises_nothing():
    def function(flags, index):
        return summed(lambda flag: lax.cond(flag, read, nothing, index))(flags)

    assert jax.jit(function)(np.array([False, False]), 9) == 0
    assert "index 9 " in error_of(jax.jit(function), np.array([False, True]), 9)


@either_type
def test_a_branch_checks_sharded_inputs_before_the_loop(kind):
    def function(flags, ids):
        def step(pair):
            taken = lambda own: mo.index_select(TABLE, 0, own)  # noqa: E731
            return lax.cond(pair[0], taken, lambda own: own * np.float32(0), pair[1])

        return lax.map(step, (flags, ids))

    ids = np.int32([[1] * 4, [1, 1, 9, 1]])
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        jitted, ids = jax.jit(function), jax.device_put(ids, P(None, "p"))
        assert loop_depths_of_checks(jitted, np.array([True, False]), ids) == [0]
        assert jitted(np.array([True, False]), ids).sum() == 4
        assert "index 9 " in error_of(jitted, np.array([False, True]), ids)


def test_a_step_that_two_scans_share_is_checked_in_both():
    shared = jax.jit(read)

    def function(pairs, start):
        walked = lax.scan(lambda at, _: (at + 1, shared(at)), start, length=3)[1]
        return summed(shared)(pairs) + walked.sum()

    assert error_of(jax.jit(function), PAIRS, np.int32([0, 4])) is None
    assert "index 7 " in error_of(jax.jit(function), PAIRS, np.int32([0, 5]))


def test_a_sum_of_two_scans_inputs_is_checked_for_every_pair_of_steps():
    function = jax.jit(lambda a, b: summed(lambda i: summed(lambda j: read(i + j))(b))(a))
    assert function(np.int32([0, 3]), np.int32([3, 0])) == 12
    assert "index 7 " in error_of(function, np.int32([0, 4]), np.int32([3, 0]))


def test_a_scan_without_steps_raises_nothing():
    function = jax.jit(lambda weights, i: summed(lambda weight: weight * read(i))(weights))
    assert function(np.float32([]), 9) == 0
    assert jax.jit(summed(lambda i: function(np.float32([]), i)))(np.int32([9, 9])) == 0


def repeated(count, ids):
    def step(state):
        return state[0] + 1, state[1] + mo.index_select(TABLE, 0, ids[1]).sum()

    return lax.while_loop(lambda state: read(state[0]) < count, step, (0, 0.0))[1]


@pytest.mark.parametrize("kind", [None, jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_while_loop_checks_its_constants_once_if_it_has_a_step(kind):
    def function(count, ids):
        return repeated(count, jax.device_put(ids, P(None, "p")) if kind else ids)

    ids = np.ones((2, 2048), np.int32)
    with jax.set_mesh(kind and jax.make_mesh((4,), ("p",), (kind,))):
        jitted = jax.jit(function)
        assert jitted(3, ids) == 3 * 2048
        # Those of the test are carried, and checked after each round.
        before = count_checks(function, 3, ids[:, :8])
        assert loop_depths_of_checks(function, 3, ids).count(1) == before - 1
        ids[:, -1] = 9, 8
        assert "index 8 " in error_of(jitted, 3, ids)
        assert jitted(0, ids) == 0


def test_a_mapped_while_loop_still_checks_its_constants():
    function = jax.jit(jax.vmap(repeated, (0, None)))
    assert "index 8 " in error_of(function, np.int32([0, 2]), np.full((2, 2048), 8, np.int32))


def test_shards_that_take_different_numbers_of_steps_do_not_wait_for_each_other():
    def on_shard(count, ids):
        def step(state):
            return state[0] + 1, state[1] + mo.index_select(TABLE, 0, ids).sum()

        start = lax.pcast((0, 0.0), "p", to="varying")
        return lax.while_loop(lambda state: state[0] < count[0], step, start)[1][None]

    with jax.set_mesh(jax.make_mesh((4,), ("p",))):
        jitted = jax.jit(jax.shard_map(on_shard, out_specs=P("p")))
        counts, ids = np.int32([0, 1, 0, 2]), np.repeat(np.int32([9, 1, 9, 2]), 2048)
        assert jitted(*jax.device_put((counts, ids), P("p"))).tolist() == [0, 2048, 0, 8192]
        assert "index 9 " in error_of(jitted, *jax.device_put((counts + 1, ids * 0 + 9), P("p")))


def test_an_int64_input_keeps_its_width():
    with jax.enable_x64():
        traced = jax.jit(summed(lambda i: read(i - (1 << 32)))).trace(np.int64([1, 2]))
    lowered = traced.lower().compile()
    with jax.enable_x64():
        assert lowered(np.int64([1, 2]) + (1 << 32)) == 3
        assert "index -4294967295 " in error_of(lowered, np.int64([1, 1]))


def test_the_message_names_the_scopes_of_the_step():
    function = jax.named_scope("outer")(summed(jax.named_scope("inner")(read)))
    message = error_of(jax.jit(function), PAIRS + 1)
    assert "in scope outer/inner" in message and "vmap" not in message


def test_inputs_that_cannot_be_out_of_range_need_no_check():
    assert count_checks(lambda pairs: summed(read)(pairs % 7), PAIRS) == 0


def test_what_a_step_expands_is_not_built_for_all_steps():
    function = summed(lambda start: read(start + np.arange(500, dtype=np.int32)))
    compiled = jax.jit(function).lower(like(1 << 16, dtype=np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1 << 16


def test_many_indices_in_each_step_are_left_to_the_kernel():
    def function(x, ids):
        return lax.scan(lambda x, own: (mo.index_add(x, 0, own, own * 1.0), None), x, ids)[0]

    ids = like(4, 1 << 12, dtype=np.int32)
    assert count_checks(function, TABLE, ids) == 1
    assert loop_depths_of_checks(function, TABLE, ids) == []


def test_transposed_inputs_are_checked_where_they_lie():
    text = jax.jit(lambda pairs: SCANS["input"](pairs.T)).lower(PAIRS.T).compile().as_text()
    assert re.search(r'custom-call\(%pairs[.\d]*\), custom_call_target="maskops_check"', text)


def test_a_tpu_checks_before_the_loop_too(host_callback):
    function = jax.jit(lambda pairs: summed(read)(pairs))
    assert "index 7 " in error_of(function, PAIRS + 1)
    assert {bool(check.moved_from) for check in host_callback} == {True}


@either_type
def test_devices_meet_once(kind):
    def function(ids):
        return lax.map(lambda own: mo.index_select(TABLE, 0, own[0] + 1), ids)

    ids = np.zeros((3, 2, 4), np.int32)
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        jitted, split = jax.jit(function), P(None, None, "p")
        assert loop_depths_of_checks(jitted, jax.device_put(ids, split)) == [0]
        assert jitted(jax.device_put(ids, split)).sum() == 12
        ids[2, 0, 3] = 8
        assert "index 9 " in error_of(jitted, jax.device_put(ids, split))


def test_shards_raise_together():
    def on_shard(ids):
        return lax.map(lambda own: lax.psum(mo.index_select(TABLE, 0, own), "p"), ids)

    ids = np.ones((3, 4), np.int32)
    with jax.set_mesh(jax.make_mesh((4,), ("p",))):
        jitted = jax.jit(jax.shard_map(on_shard, in_specs=P(None, "p"), out_specs=P()))
        assert jitted(jax.device_put(ids, P(None, "p"))).sum() == 12
        ids[1, 2] = 9
        assert "index 9 " in error_of(jitted, jax.device_put(ids, P(None, "p")))
