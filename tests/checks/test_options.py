"""mo.options."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import error_of

import jax_maskops as mo

DATA, PADDED = np.array([1.0, 2.0, 3.0]), np.array([0, -1, 0])


def total(data, ids, **options):
    return mo.segment_sum(data, ids, 2, **options)


def kernel_of(**options):
    (*_, equation) = jax.make_jaxpr(lambda: total(DATA, PADDED, **options))().eqns
    return equation.params["kernel"]


def test_they_nest_and_end_with_their_block():
    with mo.options(implementation="xla", deterministic=True):
        with mo.options(mode="drop", implementation="ffi"):
            assert total(DATA, PADDED).tolist() == [4, 0]
            assert (kernel_of().implementation, kernel_of().deterministic) == ("ffi", True)
        assert error_of(total, DATA, PADDED)
        assert kernel_of().implementation == "xla"
    assert (kernel_of().implementation, kernel_of().deterministic) == (None, False)


@mo.options(mode="drop", implementation="xla", deterministic=True)
def test_an_argument_wins():
    assert total(DATA, PADDED, mode=None).tolist() == [4, 0]
    assert error_of(lambda: total(DATA, PADDED, mode="raise"))
    kernel = kernel_of(implementation="ffi", deterministic=False)
    assert (kernel.implementation, kernel.deterministic) == ("ffi", False)


def test_no_function_has_defaults_of_its_own():
    functions = [getattr(mo, name) for name in mo.__all__ if name != "CheckError"]
    functions += [mo.at(DATA)[0].get, mo.at(DATA)[0].set]
    assert {
        parameter.default
        for function in functions
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name in ("mode", "implementation", "deterministic")
    } == {None}


def test_they_are_part_of_jits_cache_key():
    jitted = jax.jit(total)
    for _ in range(2):
        assert mo.options(mode="drop")(jitted)(DATA, PADDED).tolist() == [4, 0]
        assert error_of(jitted, DATA, PADDED)


def test_they_are_local_to_the_thread():
    with mo.options(mode="drop"), ThreadPoolExecutor(1) as other:
        assert other.submit(error_of, total, DATA, PADDED).result()
        assert not error_of(total, DATA, PADDED)


def test_inside_jit_and_in_place():
    @jax.jit
    def count(ref, ids):
        with mo.options(mode="drop"):
            mo.scatter_add_(ref, 0, ids, 1)

    ref = jax.new_ref(jnp.zeros(2, int))
    count(ref, PADDED)
    assert ref[...].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("given", "kind", "text"),
    [
        ({"mode": "ignore"}, ValueError, "options: mode is 'ignore'"),
        ({"mode": ["drop"]}, TypeError, "options: an option is"),
        ({"implementation": "c"}, ValueError, "options: implementation is 'c'"),
        ({"deterministic": "no"}, TypeError, "options: deterministic is 'no'"),
    ],
)
def test_a_bad_value_is_refused_at_once(given, kind, text):
    with pytest.raises(kind, match=text):
        mo.options(**given)
