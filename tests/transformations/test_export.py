"""jax.export, symbolic shapes, and platforms that have no kernels."""

import jax
import numpy as np
import pytest
from compiled_programs import kernels
from jax import export
from transformation_cases import CASES, assert_close, named, over, raises_bad_input

import jax_maskops as mo
from jax_maskops._primitives import check


def symbolic_arguments(case):
    sizes = dict(zip("bfenk", export.symbolic_shape("b, f, e, n, k"), strict=True), **{"1": 1})
    return [
        jax.ShapeDtypeStruct([sizes[axis] for axis in axes], array.dtype)
        for axes, array in zip(case.axes, case.arguments(), strict=True)
    ]


def allow_kernels(function, inputs):
    names = kernels(function.lower(*inputs).as_text())
    return [export.DisabledSafetyCheck.custom_call(f"maskops_{name}") for name in names]


@over(CASES)
def test_plain_jax_exports_with_symbolic_shapes(case):
    function = case.bound("drop", "xla")
    arguments = symbolic_arguments(case)
    cotangent = jax.ShapeDtypeStruct(jax.eval_shape(function, *arguments).shape, np.float32)
    exported = export.export(jax.jit(case.with_gradients(function)))(cotangent, *arguments)
    assert_close(exported.call(*case.inputs("drop")), case.expected(*case.inputs("drop")))


@pytest.mark.parametrize(("index", "loops"), [(lambda i: i, 1), (lambda i: i ^ 0, 2)])
def test_an_exported_loop_keeps_its_check(index, loops):
    """Before its first step, or after each round of them."""
    function = jax.jit(lambda x, ids: jax.lax.map(lambda i: mo.index_select(x, 0, index(i)), ids))
    x, ids = np.arange(3, dtype=np.float32), np.int32([[2], [0], [1]])
    allowed = [export.DisabledSafetyCheck.custom_call("maskops_check")]
    exported = export.export(function, disabled_checks=allowed)(x, ids)
    assert exported.mlir_module().count("stablehlo.while") == loops
    assert_close(exported.call(x, ids), x[ids])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index 3 "):
        exported.call(x, ids + 1).block_until_ready()


@pytest.mark.parametrize("mode", ["raise", "drop"])
@over(CASES)
def test_lowers_for_tpu_without_kernels(case, mode, monkeypatch):
    def callback(_, result, status):
        """Stands in for the one step that JAX lowers only with a TPU attached."""
        return jax.ffi.ffi_call("host_callback", result, has_side_effect=True)(status)

    monkeypatch.setattr(check, "io_callback", callback)
    traced = jax.jit(case.with_gradients(case.bound(mode))).trace(*case.inputs())
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert not kernels(text)
    assert ("host_callback" in text) == (mode == "raise" and case.checks)


def test_forcing_kernels_where_there_are_none_is_an_error():
    (case,) = named("index_add")
    function = jax.jit(case.bound("drop", "ffi"))
    with pytest.raises(NotImplementedError, match="no kernels for this platform"):
        function.trace(*case.arguments()).lower(lowering_platforms=("tpu",))
    with pytest.raises(NotImplementedError, match="no kernels for symbolic shapes"):
        export.export(function)(*symbolic_arguments(case))


@over(named("index_add", "masked_scatter", "segment_max"))
def test_kernels_export_once_their_targets_are_allowed(case):
    function = jax.jit(case.with_gradients(case.bound()))
    with pytest.raises(ValueError, match="maskops_"):
        export.export(function)(*case.inputs())
    allowed = allow_kernels(function, case.inputs())
    exported = export.export(function, disabled_checks=allowed)(*case.inputs())
    assert_close(exported.call(*case.inputs()), case.expected(*case.inputs()))
    with raises_bad_input():
        jax.block_until_ready(exported.call(*case.inputs("drop")))


@over(named("segment_max", "masked_scatter"))
def test_one_export_serves_several_platforms(case):
    function = jax.jit(case.with_gradients(case.bound("drop")))
    allowed = allow_kernels(function, case.inputs())
    exported = export.export(function, platforms=("tpu", "cpu"), disabled_checks=allowed)(
        *case.inputs()
    )
    assert kernels(exported.mlir_module())
    assert_close(exported.call(*case.inputs("drop")), case.expected(*case.inputs("drop")))


def test_symbolic_shapes_keep_long_sums_and_integer_means_exact():
    def reduce(function, data):
        def reduced(data):
            ids = jax.numpy.zeros(data.shape, np.int32)
            return function(data, ids, 1, mode="drop", implementation="xla")

        spec = jax.ShapeDtypeStruct(export.symbolic_shape("n"), data.dtype)
        return export.export(jax.jit(reduced))(spec).call(data).item()

    assert reduce(mo.segment_sum, np.ones(2**24 + 2**20, np.float32)) == 2**24 + 2**20
    assert reduce(mo.segment_sum, np.float32([1, 2, 3])) == 6
    assert reduce(mo.segment_mean, np.int32([2**31 - 1, 2**31 - 3])) == 2**31 - 2
