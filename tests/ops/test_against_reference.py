"""Seeded random calls of every function against the loops in reference.py."""

import os

import jax
import numpy as np
import pytest
import reference
from op_cases import (
    FLOAT8,
    NUMBERS,
    REDUCTIONS,
    Draw,
    assert_matches,
    both_routes,
    dtypes_of,
    every_variant,
    every_variant_with_segments,
    seeded,
    x64_for,
)

from jax_maskops import _cpu

# Another seed draws other calls: for a longer search, loop over it.
SEED = os.environ.get("JAX_MASKOPS_TEST_SEED", "0")


def at_every_level(function):
    chosen = _cpu.level()
    try:
        for level in _cpu.levels():
            _cpu.set_level(level)
            yield level, np.asarray(function())
    finally:
        _cpu.set_level(chosen)


def check(case, mode):
    expected = case.expected()
    for level, got in at_every_level(lambda: case.run(mode=mode, implementation="ffi")):
        assert_matches(got, expected, f"ffi, {level}, {mode}: {case}")
    for implementation in ("xla", None):
        got = case.run(mode=mode, implementation=implementation)
        assert_matches(got, expected, f"{implementation}, {mode}: {case}")


@every_variant
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_every_implementation(name, reduce, mode):
    rng = seeded(SEED, name, reduce, mode)
    for dtype in rng.choice(dtypes_of(name, reduce), 2, replace=False):
        with x64_for(dtype):
            check(Draw(rng, dtype, padded=mode == "drop", odd=True).case(name, reduce), mode)


@every_variant_with_segments
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_segments_stand_for_ids(name, reduce, mode):
    rng = seeded(SEED, name, reduce, mode, "Segments")
    for dtype in ("float32", rng.choice(dtypes_of(name, reduce))):
        with x64_for(dtype):
            draw = Draw(rng, dtype, padded=mode == "drop", odd=True)
            check(draw.case_with_segments(name, reduce), mode)


@every_variant
def test_default_route_under_jit(name, reduce):
    # The caller's jit would narrow a 64-bit index.
    draw = Draw(seeded(SEED, name, reduce), "float32", index_dtypes=["int32"])
    case = draw.case(name, reduce)
    assert_matches(case.jitted(), case.expected(), str(case))


@pytest.mark.parametrize("dtype", NUMBERS + FLOAT8)
@both_routes
def test_every_dtype_in_every_kernel(dtype, route):
    names = ["masked_fill", "masked_scatter", "masked_select", "scatter", "gather"]
    variants = [(name, None) for name in [*names, "gather_segment_sum", "edge_dot"]]
    variants += [("gather_segment_reduce", reduce) for reduce in ("mean", "amin")]
    variants += [("index_reduce", reduce) for reduce in REDUCTIONS]
    draw = Draw(seeded(SEED, dtype), dtype, padded=True, index_dtypes=["int32"])
    cases = [draw.case(*variant) for variant in variants if dtype in dtypes_of(*variant)]

    def run_all(arrays):  # as one program, which compiles sooner
        filled = map(type(cases[0]).replaced, cases, arrays)
        return [case.run(mode="drop", **route) for case in filled]

    with x64_for(dtype):
        results = jax.jit(run_all)([case.arrays() for case in cases])
    for case, got in zip(cases, results, strict=True):
        assert_matches(got, case.expected(), str(case))


@every_variant
@both_routes
def test_gradient_against_finite_differences(name, reduce, route):
    rng = seeded(SEED, name, reduce, route)
    mode = "drop" if rng.random() < 0.7 else "raise"
    case = Draw(rng, "float64", padded=mode == "drop").case(name, reduce)
    check_gradient(case, rng, mode, route)


@every_variant_with_segments
def test_gradient_with_segments(name, reduce):
    rng = seeded(SEED, name, reduce, "Segments")
    case = Draw(rng, "float64", padded=True).case_with_segments(name, reduce)
    check_gradient(case, rng, "drop", {"implementation": "ffi"})


def check_gradient(case, rng, mode, route):
    floats = {key: array for key, array in case.arrays().items() if array.dtype == np.float64}
    expected = case.expected()
    cotangent, finite = rng.normal(size=expected.shape), np.isfinite(expected)

    def loss(arrays):
        result = case.replaced(arrays).run(mode=mode, **route)
        return (result * (cotangent * finite)).sum(where=finite)

    with jax.enable_x64(True):
        gradients = jax.jit(jax.grad(loss))(floats)
    for key, array in floats.items():

        def reference_loss(array, key=key):
            return (case.replaced({key: array}).expected()[finite] * cotangent[finite]).sum()

        differences = reference.gradient(reference_loss, array)
        np.testing.assert_allclose(gradients[key], differences, 1e-5, 1e-6, err_msg=str(case))
