"""The range check's CUDA kernel, on a GPU or under the emulator."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

ERRORS = (jax.errors.JaxRuntimeError, ValueError, mo.CheckError)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(params=["raised", "recorded"])
def compiled(request):
    def compiled(function):
        run = jax.jit(function)
        return mo.checked(run) if request.param == "recorded" else lambda *a: np.asarray(run(*a))

    with jax.enable_x64(True):
        yield compiled


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("count", [1, 7, 20_003])
def test_one_bad_value_anywhere_is_named(count, dtype, compiled):
    read, limits = compiled(lambda ids: mo.index_select(jnp.arange(100), 0, ids)), np.iinfo(dtype)
    good = (np.arange(count) % 100).astype(dtype)
    for at, value in [(0, limits.max), (count // 2, 100), (count - 1, limits.min or 101)]:
        ids = good.copy()
        ids[at] = value
        with pytest.raises(ERRORS, match=f"index {value} is out of range"):
            read(ids)
        assert np.array_equal(read(good), good)


def test_the_highest_of_many_bad_values_is_named(compiled):
    ids = np.random.default_rng(0).permutation(np.arange(-50_000, 50_000, dtype=np.int32))
    with pytest.raises(ERRORS, match="index 49999 is out of range"):
        compiled(lambda ids: mo.index_select(jnp.arange(3), 0, ids))(ids)


@pytest.mark.parametrize("axis", [0, 7, 8, 9])
def test_the_first_bad_one_of_more_operands_than_one_launch_takes(axis, compiled):
    indices = [np.full(3, 1 if own < axis else 2 + own) for own in range(10)]
    with pytest.raises(ERRORS, match=f"index {2 + axis} is out of range for axis {axis} "):
        compiled(lambda *indices: mo.at(jnp.zeros((2,) * 10))[indices].get())(*indices)


def test_a_loop_reports_its_first_bad_step_each_time_it_runs(compiled):
    """On a GPU, the body of a loop that records is a CUDA graph."""

    def step(x, ids):
        for _ in range(3):
            x = mo.index_add(x, 0, ids ^ 0, jnp.sin(x[:2]))  # which only its step can check
        return x, None

    loop = compiled(lambda ids: jax.lax.scan(step, jnp.ones(5), ids)[0])
    for first in (6, 7, 8):
        with pytest.raises(ERRORS, match=f"index {first} is out of range"):
            loop(np.array([[0, 1], [first, 1], [2, 99]]))
        loop(np.array([[0, 1], [4, 1], [2, 3]]))


def test_threads_get_their_own_errors(compiled):
    read = compiled(lambda ids: mo.index_select(jnp.arange(3), 0, ids))

    def work(own):
        for _ in range(20):
            with pytest.raises(ERRORS, match=f"index {own} is out of range"):
                read(np.int32([0, own]))
            assert read(np.int32([2, 1])).tolist() == [2, 1]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (10, 20, 30)))
