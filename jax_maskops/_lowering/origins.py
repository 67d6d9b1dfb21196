"""What the code lowered so far says about where an operand comes from.

A custom call is opaque to XLA, which would expand a broadcast for it and copy an aliased argument.
Looking at the operand's producer lets a kernel avoid both. Every answer is only an optimisation:
when the producer is unknown, the safe answer is given.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

_ELEMENTWISE = {"add", "subtract", "multiply", "divide", "negate", "abs", "maximum", "minimum"}
_ELEMENTWISE |= {"convert", "select", "exponential", "log", "logistic", "tanh", "sqrt", "rsqrt"}
_RESHAPES = ("stablehlo.reshape", "stablehlo.broadcast_in_dim")
_KEEPS_AXES = ("stablehlo.convert", "sdy.sharding_constraint")


def _producer(value: ir.Value) -> Any:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _shape(value: ir.Value) -> list[int]:
    return ir.RankedTensorType(value.type).shape


def repeated_axes(value: ir.Value) -> frozenset[int]:
    """The axes along which the value is known not to change."""
    shape = _shape(value)
    producer = _producer(value)
    name = producer and producer.name
    if name in _KEEPS_AXES:
        return repeated_axes(producer.operands[0])
    if name == "stablehlo.broadcast_in_dim":
        repeated = repeated_axes(producer.operands[0])
        kept = ir.DenseI64ArrayAttr(producer.attributes["broadcast_dimensions"])
        changing = {axis for before, axis in enumerate(kept) if before not in repeated}
        return frozenset(range(len(shape))) - changing
    if name == "stablehlo.reshape":
        before = _shape(producer.operands[0])
        old, new = ([at for at, size in enumerate(s) if size != 1] for s in (before, shape))
        if [before[at] for at in old] == [shape[at] for at in new]:
            repeated = repeated_axes(producer.operands[0])
            changing = {to for at, to in zip(old, new, strict=True) if at not in repeated}
            return frozenset(range(len(shape))) - changing
    # Older bindings cannot read a complex constant.
    is_complex = isinstance(ir.RankedTensorType(value.type).element_type, ir.ComplexType)
    readable = name == "stablehlo.constant" and not is_complex
    splat = readable and getattr(producer.attributes["value"], "is_splat", False)
    return frozenset(axis for axis, size in enumerate(shape) if splat or size == 1)


def _unreshaped(value: ir.Value) -> ir.Value:
    producer = _producer(value)
    if producer and producer.name in _RESHAPES:
        before = producer.operands[0]
        if math.prod(_shape(before)) == math.prod(_shape(value)):
            return _unreshaped(before)
    return value


def _unrepeated(value: ir.Value) -> ir.Value:
    """The earliest value that holds the same set of numbers, if this one holds any."""
    producer = _producer(value)
    name = producer and producer.name
    if name == "stablehlo.slice":
        before = producer.operands[0]
        cut = {axis for axis, size in enumerate(_shape(before)) if size != _shape(value)[axis]}
        return _unrepeated(before) if cut <= repeated_axes(before) else value
    return _unrepeated(producer.operands[0]) if name in _RESHAPES else value


def check_of(token: ir.Value, indices: Sequence[ir.Value]) -> Any:
    """The call behind a token, if it is in this block and checks just these arrays; else None."""
    check = _producer(_unreshaped(token))
    if not check or check.name != "stablehlo.custom_call":
        return None
    target = check.attributes["call_target_name"].value
    if target != "maskops_check" or check.block != ir.InsertionPoint.current.block:
        return None
    same = list(map(_unrepeated, check.operands)) == list(map(_unrepeated, indices))
    return check if same else None


def take_over(check: Any) -> dict[str, Any]:
    """The attributes of a check, for a kernel that will do it itself.

    The check loses its side effect, so XLA drops it unless something else uses its token.
    """
    check.attributes["has_side_effect"] = ir.BoolAttr.get(False)
    config = check.attributes["mhlo.backend_config"]
    ranges = {name: np.array(config[name]).tolist() for name in ("lows", "highs")}
    return {**ranges, "messages": config["messages"].value, "echo": False}


def _entry_function(value: ir.Value) -> Any:
    """The program's entry point, if the value is one of its arguments."""
    if _producer(value):
        return None
    function: Any = ir.BlockArgument(value).owner.owner.operation
    is_entry = function.name == "func.func" and function.attributes["sym_name"].value == "main"
    return function if is_entry else None


def is_elementwise(value: ir.Value) -> bool:
    """Whether the value comes from arithmetic that XLA could fuse into its consumer."""
    producer = _producer(_unreshaped(value))
    return bool(producer) and producer.name.removeprefix("stablehlo.") in _ELEMENTWISE


def is_read_only(value: ir.Value) -> bool:
    """Whether the value is a constant, or an argument of the program that was not donated."""
    value = _unreshaped(value)
    function = _entry_function(value)
    if function is None:
        return bool(_producer(value)) and _producer(value).name == "stablehlo.constant"
    if "arg_attrs" not in function.attributes:
        return True
    marks = function.attributes["arg_attrs"][ir.BlockArgument(value).arg_number]
    return "tf.aliasing_output" not in marks and "jax.buffer_donor" not in marks


def program_name(value: ir.Value) -> str:
    """The name of the jitted function that the value is an argument of, if it is one."""
    function = _entry_function(_unreshaped(value))
    return function.parent.attributes["sym_name"].value.removeprefix("jit_") if function else ""


def program_returns_like(value: ir.Value) -> bool:
    """Whether the value is an argument of a program that has a result of the same type."""
    argument = _unreshaped(value)
    function = _entry_function(argument)
    return bool(function) and argument.type in function.attributes["function_type"].value.results
