"""mo.checked."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import error_of, every_implementation
from jax import P, lax

import jax_maskops as mo
from jax_maskops._ops.checked import _markers

X = np.array([1.0, 2.0, 3.0], np.float32)


def read(ids):
    return mo.index_select(X, 0, ids)


def read_step(carry, ids):
    return carry, read(ids)


def failure(function, *arguments):
    with pytest.raises(mo.CheckError) as caught:
        mo.checked(function)(*arguments)
    return caught.value


def late(ids):
    """The ids, some tens of milliseconds after the program was launched."""
    busy = lax.fori_loop(0, 20, lambda _, x: jnp.sin(x @ x), jnp.full((256, 256), 0.5) + ids.sum())
    return ids + (busy[0, 0] > 2)


@every_implementation
@pytest.mark.parametrize("count", [2, 600])
def test_donated_parameters_survive_a_bad_batch(count, implementation):
    def descend(table, ids):
        return table - jax.grad(lambda table: mo.index_select(table, 0, ids).sum())(table)

    step, ids = jax.jit(descend, donate_argnums=0), np.arange(count)
    with mo.options(implementation=implementation):
        error = failure(step, jnp.zeros((count, 8)), ids + 1)
        table = mo.checked(step)(error.result, ids)
    assert isinstance(error, IndexError)
    assert str(error).startswith(f"index_select: index {count} is out of range for axis 0")
    assert table[:, 0].tolist() == [-1] + [-2] * (count - 1)


@every_implementation
@pytest.mark.parametrize(
    "function",
    [
        lambda ids: read(ids),
        lambda ids: mo.at(X)[ids].get(fill_value=9),
        lambda ids: mo.index_copy(X, 0, ids, -X),
        lambda ids: mo.segment_softmax(X, ids, 3),
        lambda ids: mo.gather_segment_sum(X, ids, ids[::-1], 3),
        lambda ids: mo.masked_scatter(X, ids >= 0, X[:2] + 5),
        lambda ids: mo.at(X)[ids > 0].set(X),
        lambda ids: mo.index_select(X[:0], 0, ids),
        lambda ids: jax.grad(lambda x: mo.index_add(x, 0, ids, x * x).sum())(X),
    ],
)
def test_the_result_is_that_of_drop(function, implementation):
    ids = np.array([0, 7, 1])
    with mo.options(implementation=implementation):
        expected = mo.options(mode="drop")(function)(ids)
        np.testing.assert_array_equal(failure(jax.jit(function), ids).result, expected)


def test_the_same_function_still_fails_outside():
    jitted = jax.jit(read)
    assert failure(jitted, np.array([3])).result.tolist() == [0]
    assert "OUT_OF_RANGE" in error_of(jitted, np.array([3]))
    assert mo.checked(jitted)(np.array([2])).tolist() == [3]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ids: jax.checkpoint(read)(ids),
        lambda ids: lax.scan(read_step, None, ids[None])[1],
        lambda ids: lax.switch(ids[0], [read, read], ids),
        lambda ids: jax.pmap(read)(ids[None]),
    ],
    ids=["checkpoint", "scan", "switch", "pmap"],
)
def test_what_jax_has_traced_outside_is_traced_again(wrap):
    for _ in range(2):
        assert "OUT_OF_RANGE" in error_of(wrap, np.array([3]))
        assert not failure(wrap, np.array([3])).result.any()


@pytest.mark.parametrize(
    "setting",
    [
        jax.disable_jit,
        lambda: jax.enable_x64(True),
        lambda: jax.transfer_guard("disallow"),
        lambda: jax.default_device(jax.devices()[2]),
        lambda: jax.set_mesh(jax.make_mesh((2,), ("p",))),
    ],
    ids=["disable_jit", "x64", "transfer_guard", "default_device", "mesh"],
)
def test_its_first_call_under_other_settings(setting):
    _markers.cache_clear()
    with setting():
        ids = jax.device_put(np.array([0, 3]))
        assert "index 3" in str(failure(jax.jit(lambda ids: mo.gather(ids, 0, ids)), ids))


def test_the_first_error_is_kept():
    in_steps = jax.jit(lambda ids: lax.map(read, ids))
    assert "index 4 " in str(failure(in_steps, np.array([[0], [4], [9], [5]])))
    # The 0 that a dropped read gives is a bad index in turn.
    chained = jax.jit(lambda ids: read(read(ids).astype(int) - 1))
    assert "index 7 " in str(failure(chained, np.array([7])))


@pytest.mark.parametrize("device", [0, 3, None], ids=["first", "last", "mesh"])
def test_it_waits_for_a_function_that_only_writes_a_ref(device):
    mesh = jax.make_mesh((2,), ("p",), devices=jax.devices()[2:])
    place = jax.NamedSharding(mesh, P()) if device is None else jax.devices()[device]
    with jax.set_mesh(mesh if device is None else None):
        ref = jax.new_ref(jax.device_put(np.zeros(2, np.int32), place))
        count = jax.jit(lambda ids: mo.scatter_add_(ref, 0, late(ids), 1))
        for _ in range(3):
            assert failure(count, jax.device_put(np.array([1, 2]), place)).result is None
        assert ref[...].tolist() == [0, 3]


def test_an_eager_update_in_place_drops_the_bad_entries():
    ref = jax.new_ref(jnp.zeros(2, int))
    assert "scatter_add_: index 2" in str(failure(mo.scatter_add_, ref, 0, np.array([1, 2]), 1))
    assert ref[...].tolist() == [0, 1]


def test_an_exception_of_the_function_passes_and_leaves_no_error_behind():
    slow = jax.jit(lambda ids: read(late(ids)))

    def broken():
        slow(np.array([8]))
        raise KeyError("its own")

    with pytest.raises(KeyError, match="a check failed: index_select: index 8"):
        mo.checked(broken)()
    assert mo.checked(slow)(np.array([1])).tolist() == [2]


def test_an_inner_call_keeps_its_errors_to_itself():
    def outer(first, second):
        return read(first), failure(read, second)

    assert "index 6" in str(mo.checked(outer)(np.array([0]), np.array([6]))[1])
    assert "index 5" in str(failure(outer, np.array([5]), np.array([6])))


def test_a_thread_gets_only_its_own_errors():
    jitted, together = jax.jit(read), threading.Barrier(4)

    @mo.checked
    def overlapping(index):
        result = jitted(np.array([index])).block_until_ready()
        together.wait(60)
        return result

    with ThreadPoolExecutor(4) as pool:
        messages = list(pool.map(lambda index: error_of(overlapping, index), [0, 7, 1, 8] * 3))
    assert [text and text.split()[2] for text in messages] == [None, "7", None, "8"] * 3


def test_later_calls_compile_nothing(caplog):
    step = jax.jit(read)
    mo.checked(step)(np.array([0]))
    with jax.log_compiles():
        assert failure(step, np.array([3]))
        mo.checked(step)(np.array([1]))
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_inside_a_trace_it_is_a_type_error(transform):
    with pytest.raises(TypeError, match=r"checked: .* mo.checked\(jax.jit\(f\)\)"):
        transform(mo.checked(jnp.sum))(X)


def test_only_a_function_can_be_checked():
    with pytest.raises(TypeError, match="checked: f is a ndarray; expected a function"):
        mo.checked(X)


def test_a_host_callback_records(host_callback):
    error = failure(jax.jit(read), np.array([1, 3]))
    assert str(error).startswith("index_select: index 3") and error.result.tolist() == [2, 0]
    assert mo.checked(read)(np.array([1])).tolist() == [2]
    assert host_callback
