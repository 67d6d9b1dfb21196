"""Inputs for the kernel tests, and ways to see their plans and run them at each level."""

import contextlib

import jax
import numpy as np

from jax_maskops import _cpu
from jax_maskops._lowering.backends import BACKENDS


def bits(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def runs_cuda_kernels():
    """On a GPU or the emulator, which make no plans."""
    return jax.default_backend() != "cpu" or BACKENDS["cpu"].is_cuda


@contextlib.contextmanager
def recorded_plans():
    """Yields a list that afterwards holds the plan of each scatter that ran to its end inside."""
    plans = []
    _cpu.record_plans()
    try:
        yield plans
    finally:
        plans += _cpu.take_plans()


@contextlib.contextmanager
def reaching(*strategies, **fields):
    """Asserts that the scatters inside take just these strategies, and all have these fields."""
    with recorded_plans() as plans:
        yield plans
    assert runs_cuda_kernels() or {plan["strategy"] for plan in plans} == set(strategies)
    for plan in plans:
        assert {name: plan[name] for name in fields} == fields


def same_at_every_level(function, *args):
    """The jitted function's results as NumPy arrays, which all levels must give bit for bit."""
    chosen, compiled, results = _cpu.level(), jax.jit(function), {}
    args = jax.device_put(args)
    try:
        for level in _cpu.levels():
            _cpu.set_level(level)
            results[level] = jax.tree.map(np.asarray, compiled(*args))
    finally:
        _cpu.set_level(chosen)
    for level, result in results.items():
        for pair in zip(jax.tree.leaves(result), jax.tree.leaves(results[chosen]), strict=True):
            assert np.array_equal(*map(bits, pair)), f"{level} and {chosen} differ"
    return results[chosen]


def random_bits(rng, shape, dtype):
    """Any bit pattern, NaN payloads and subnormal numbers included."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(count), dtype).reshape(shape)


def assert_same_bits(got, expected, note=""):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), note
    assert np.array_equal(bits(got), bits(expected)), note


def ids(rng, shape, bound, spread):
    """Random indices, of which a few are out of range."""
    index = rng.integers(0, bound, shape)
    if spread == "hot":
        index = np.where(rng.random(shape) < 0.7, bound // 3, index)
    if spread == "clustered":
        index = index % 50 + index % 2 * (bound - 50)
    if spread == "two runs":
        return np.sort(index.reshape(2, -1)).reshape(shape).astype(np.int32)
    padding = rng.choice([-1, bound, 2**31 - 1, -(2**31)], shape)
    index = np.where(rng.random(shape) < 0.01, padding, index).astype(np.int32)
    return np.sort(index, axis=None).reshape(shape) if spread == "sorted" else index
