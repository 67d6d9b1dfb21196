"""Which checks a program holds: none that is needless, and every one that is needed."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import count_checks, error_of, like
from jax import lax

import jax_maskops as mo

X, IDS, POSITION = like(6, 4), like(5, dtype=np.int32), like(dtype=np.int32)
MASK = np.arange(6) % 2 == 0

# Each takes x and an integer k. Its indices are all in range for k = 5, and not for k = 6.
CONCRETE = {
    "int": lambda x, k: mo.at(x)[k].get(),
    "negative": lambda x, k: mo.at(x)[-k - 1, 2].set(0),
    "list": lambda x, k: mo.index_fill(x, 0, [0, k], 1),
    "numpy": lambda x, k: mo.gather(x, 0, np.full((2, 4), k, np.uint8)),
    "segments": lambda x, k: mo.segment_max(x, np.arange(6) + k - 5, 6),
    "edges": lambda x, k: mo.gather_segment_sum(x, np.array([0, 1]), np.array([k, 1]), 6),
    "broadcast": lambda x, k: mo.put_along_axis(x, np.array([[k]]), 1, 0),
    "arange": lambda x, k: mo.index_select(x, 0, jnp.arange(k + 1)),
    "arithmetic": lambda x, k: mo.index_select(x, 0, k - 2 * jnp.arange(3)[::-1]),
    "array": lambda x, k: mo.index_select(x, 0, jnp.array([1, k])),
    "full": lambda x, k: mo.index_select(x, 0, jnp.full(3, k)),
    "mask size": lambda x, k: mo.at(x)[np.arange(6) < k].get(size=5),
    "mask values": lambda x, k: mo.at(x)[np.arange(6) < k].set(x[:5]),
    "mask rows": lambda x, k: mo.masked_scatter(x, np.arange(6)[:, None] < k, x[:5]),
    "mask cells": lambda x, k: mo.masked_select(x, np.arange(6)[:, None] < k, size=23),
}


@pytest.mark.parametrize("name", CONCRETE)
def test_concrete_indices_are_checked_only_if_they_are_bad(name):
    assert count_checks(lambda x: CONCRETE[name](x, 5), X) == 0
    bad = jax.jit(lambda x: CONCRETE[name](x, 6))
    assert bad.eval_shape(X)  # the error is still the running program's
    assert re.search("out of range|the mask selects", error_of(bad, jnp.ones(X.shape)))


def test_closed_over_indices_in_a_scan_and_its_gradient():
    def total(x, ids):
        def step(x, _):
            return mo.index_add(x, 0, ids, jnp.sin(mo.index_select(x, 0, ids))), None

        return lax.scan(step, x, length=3)[0].sum()

    for make in (np.array, jnp.array):
        good, bad = make([0, 5]), make([0, 6])
        assert count_checks(jax.value_and_grad(lambda x, ids=good: total(x, ids)), X) == 0
        assert "index 6" in error_of(jax.grad(total), jnp.ones(X.shape), bad)


def test_a_concrete_index_into_a_ref():
    ref = jax.new_ref(jnp.zeros(3))
    assert count_checks(lambda: mo.index_fill_(ref, 0, [1], 7)) == 0
    jax.jit(lambda: mo.index_fill_(ref, 0, [1], 7))()
    assert ref[...].tolist() == [0, 7, 0]


@pytest.mark.parametrize(
    "index",
    [
        lambda: jnp.arange(3, dtype=np.int8) * 100,  # 200 wraps around to -56
        lambda: jnp.arange(300).astype(np.int8),
        lambda: lax.iota(np.int8, 130),
        lambda: jnp.arange(3, dtype=np.uint16) - 1,
    ],
)
def test_constants_that_overflow_are_checked(index):
    read = jax.jit(lambda x: mo.index_select(x, 0, index()))
    assert "out of range" in error_of(read, jnp.ones(1000))


def test_eager_calls_compile_once_for_all_values(caplog):
    x = jnp.ones((9, 2))

    def run(k):
        mo.at(x)[k].get()
        jax.grad(lambda x: mo.index_select(x, 0, np.array([k])).sum())(x)

    run(0)
    with jax.log_compiles():
        for k in range(9):
            run(k)
        assert "index 9" in error_of(lambda: mo.at(x)[9].get())
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("place", [lambda position: position, lambda position: position // 2])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_decoding_step_checks_its_position_once(shape, place):
    def step(caches, position, new):
        return [mo.at(cache)[jnp.arange(2), place(position)].set(new) for cache in caches]

    arguments = [like(2, 16, 8)] * 64, like(*shape, dtype=np.int32), like(2, 8)
    assert count_checks(step, *arguments) == 1
    assert mo.checked(count_checks)(step, *arguments) == 1


def test_a_graph_network_and_its_gradient_check_each_array_of_ids_once():
    def loss(x, edges):
        for _ in range(8):
            x = mo.segment_sum(jnp.sin(mo.index_select(x, 0, edges[0])), edges[1], len(x))
            x = mo.gather_segment_sum(x, edges[0], edges[1], len(x))
        return x.sum()

    for function in (loss, jax.grad(loss), jax.value_and_grad(loss)):
        assert count_checks(function, like(50, 8), like(2, 400, dtype=np.int32)) == 2


def test_the_count_of_one_mask_is_checked_once():
    def merge(x, mask, source):
        for _ in range(3):
            x = mo.masked_scatter(jnp.sin(x), mask[:, None], source)
        return x

    assert count_checks(merge, X, like(6, dtype=bool), like(2, 4)) == 1


def select(x, ids):
    return mo.index_select(x, 0, ids).sum()


# Each has two calls that look alike. For ids = [[0, 1], [1, 5]], only the second has a bad index.
LOOK_ALIKES = {
    "a narrower range": lambda x, ids: select(jnp.tile(x, 2), ids[1]) + select(x, ids[1]),
    "no wrapping": lambda x, ids: mo.at(x)[-ids[0]].get().sum() + select(x, -ids[0]),
    "another row": lambda x, ids: select(x, ids[0]) + select(x, ids[1]),
    "a part": lambda x, ids: select(x, ids[1][:1]) + select(x, ids[1]),
    "another constant": lambda x, ids: select(x, ids[1] % 3) + select(x, ids[1] % 6),
    "another function": lambda x, ids: select(x, ids[1] // 7) + select(x, ids[1] % 7),
    "another type": lambda x, ids: select(x, (ids[0] << 8).astype(np.int8))
    + select(x, (ids[0] << 8).astype(np.int16)),
    "another result": lambda x, ids: sum(select(x, own) for own in jnp.divmod(ids[1], 7)),
    "a branch not taken": lambda x, ids: lax.cond(ids[0, 0] > 0, select, lambda *_: 0.0, x, ids[1])
    + select(x, ids[1]),
    "an empty batch": lambda x, ids: jax.vmap(select, (None, 0))(
        x, jnp.broadcast_to(ids[1], (0, 2))
    ).sum()
    + select(x, ids[1]),
    "drop": lambda x, ids: mo.options(mode="drop")(select)(x, ids[1]) + select(x, ids[1]),
}  # fmt: skip


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_check_that_only_looks_like_an_earlier_one_stays(name):
    ids = jnp.array([[0, 1], [1, 5]])
    assert "out of range" in error_of(jax.jit(LOOK_ALIKES[name]), jnp.ones(3), ids)


def test_a_ref_is_checked_again_once_it_has_changed():
    @jax.jit
    def twice(x, ids):
        ref = jax.new_ref(ids)
        first = select(x, ref[...])
        ref[0] += 5
        return first + select(x, ref[...])

    assert "index 5" in error_of(twice, jnp.ones(3), jnp.arange(2))


# Each makes indices from any integers, or from scores, that fit 8 rows but not always 7.
BOUNDED = {
    "clip": lambda ids: jnp.clip(ids, 0, 7),
    "clamp": lambda ids: lax.clamp(0, ids, 7),
    "modulo": lambda ids: (ids + 3) % 8,
    "unsigned modulo": lambda ids: ids.astype(np.uint32) % 8,
    "low bits": lambda ids: ids & 7,
    "narrow type": lambda ids: ids.astype(np.uint8).astype(np.int32) // 32,
    "flags": lambda ids: 7 * (ids > 0),
    "where": lambda ids: jnp.where(ids > 0, 7, ids % 2),
    "argsort": lambda ids: jnp.argsort(jnp.sin(ids)),
    "argmax": lambda ids: jnp.argmax(ids[:, None] * jnp.arange(8.0), 1),
    "top_k": lambda ids: lax.top_k(ids.astype(float), 3)[1],
    "permuted": lambda ids: (jnp.argsort(ids) // 2)[ids] * 2 + 1,
    "row and column": lambda ids: jnp.clip(ids, 0, 1) * 4 + ids % 4,
    "joined": lambda ids: jnp.concatenate([ids % 3, jnp.sort(ids % 8)]),
}
ANY_IDS = np.array([-(2**31), -9, -1, 0, 4, 7, 255, 2**31 - 1], np.int32)


@pytest.mark.parametrize("name", BOUNDED)
def test_indices_that_their_computation_bounds_are_not_checked(name):
    def read(x, ids):
        return mo.index_select(x, 0, BOUNDED[name](ids))

    assert count_checks(read, like(8), ANY_IDS) == 0
    assert jax.jit(read)(jnp.arange(8), ANY_IDS).tolist() == BOUNDED[name](ANY_IDS).tolist()
    assert "index 7" in error_of(jax.jit(read), jnp.arange(7), ANY_IDS)
