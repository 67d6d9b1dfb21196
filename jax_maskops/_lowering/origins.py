"""What the code lowered so far says about where an operand comes from.

A custom call is opaque to XLA, which would expand a broadcast for it and copy an aliased argument.
Looking at the operand's producer lets a kernel avoid both. Every answer is only an optimisation:
when the producer is unknown, the safe answer is given.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

_RESHAPES = ("stablehlo.reshape", "stablehlo.broadcast_in_dim")
_KEEPS_NUMBERS = (*_RESHAPES, "stablehlo.transpose", "sdy.sharding_constraint")
_KEEPS_AXES = ("stablehlo.convert", "sdy.sharding_constraint")
_MOST_VISITED = 64  # values, in a search through several operands


def producer_of(value: ir.Value) -> Any:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _shape(value: ir.Value) -> list[int]:
    return ir.RankedTensorType(value.type).shape


def repeated_axes(value: ir.Value) -> frozenset[int]:
    """The axes along which the value is known not to change."""
    shape = _shape(value)
    producer = producer_of(value)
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


def _before_reshapes(value: ir.Value) -> Iterator[ir.Value]:
    """The value, and then each one that it is a reshape of."""
    yield value
    producer = producer_of(value)
    if producer and producer.name in _RESHAPES:
        before = producer.operands[0]
        if math.prod(_shape(before)) == math.prod(_shape(value)):
            yield from _before_reshapes(before)


def unreshaped(value: ir.Value) -> ir.Value:
    return list(_before_reshapes(value))[-1]


def stored_shape(value: ir.Value) -> tuple[int, ...]:
    """The shape that the value had before any reshapes in the current block."""
    for own in _before_reshapes(value):
        if not (producer := producer_of(own)) or producer.block != ir.InsertionPoint.current.block:
            break
    return tuple(_shape(own))


def unrepeated(value: ir.Value) -> ir.Value:
    """The earliest value that holds the same set of numbers, if this one holds any."""
    producer = producer_of(value)
    name = producer and producer.name
    if name == "stablehlo.slice":
        before = producer.operands[0]
        cut = {axis for axis, size in enumerate(_shape(before)) if size != _shape(value)[axis]}
        return unrepeated(before) if cut <= repeated_axes(before) else value
    return unrepeated(producer.operands[0]) if name in _KEEPS_NUMBERS else value


def counted_axis(value: ir.Value) -> int | None:
    """The axis along which an integer array is 0, 1, 2 and so on, if it changes along no other."""
    shape = _shape(value)
    changing = set(range(len(shape))) - repeated_axes(value)
    while (producer := producer_of(value)) and producer.name in _RESHAPES:
        value = producer.operands[0]
    if len(changing) != 1 or not producer:
        return None
    (axis,) = changing
    if [size for size in _shape(value) if size != 1] != [shape[axis]]:
        return None
    if producer.name == "stablehlo.iota":
        width = ir.IntegerType(ir.RankedTensorType(value.type).element_type).width
        size = _shape(value)[producer.attributes["iota_dimension"].value]
        return axis if size == shape[axis] <= 1 << (width - 1) else None
    if producer.name != "stablehlo.constant":
        return None
    numbers = np.ravel(producer.attributes["value"])
    return axis if np.array_equal(numbers, np.arange(shape[axis])) else None


def fused_producers(value: ir.Value) -> Iterator[Any]:
    """The operations that compute the value from arrays of its shape, the nearest first."""
    shape, found = _shape(value), [value]
    for own in itertools.islice(found, _MOST_VISITED):
        if (producer := producer_of(own)) and producer.name != "stablehlo.transpose":
            yield producer
            found += [a for a in producer.operands if _has_shape(a, shape) and a not in found]


def gathered_rows(value: ir.Value) -> frozenset[int]:
    """The slices' axes of a gather that the value is computed from.

    XLA's CPU code stores those axes last, in the gather's result and in what is computed from it.
    """
    for producer in fused_producers(value):
        if producer.name == "stablehlo.gather":
            numbers = producer.attributes["dimension_numbers"]
            return frozenset(stablehlo.GatherDimensionNumbers(numbers).offset_dims)
    return frozenset()


def _has_shape(value: ir.Value, shape: list[int]) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and _shape(value) == shape


def _entry_function(value: ir.Value) -> Any:
    """The program's entry point, if the value is one of its arguments."""
    if producer_of(value):
        return None
    function: Any = ir.BlockArgument(value).owner.owner.operation
    is_entry = function.name == "func.func" and function.attributes["sym_name"].value == "main"
    return function if is_entry else None


def is_argument(value: ir.Value) -> bool:
    """Whether the program is given the value, which therefore has no producer to fuse."""
    return _entry_function(unreshaped(value)) is not None


def is_in_memory(value: ir.Value, in_loop: bool) -> bool:
    """Whether XLA stores it whatever reads it: an argument, a loop's state, or a matrix product."""
    producer = producer_of(unreshaped(value))
    return producer.name == "stablehlo.dot_general" if producer else in_loop or is_argument(value)


def is_constant(value: ir.Value) -> bool:
    return bool(producer := producer_of(value)) and producer.name == "stablehlo.constant"


def is_read_only(value: ir.Value) -> bool:
    """Whether the value is a constant, or an argument of the program that was not donated."""
    value = unreshaped(value)
    function = _entry_function(value)
    if function is None:
        return is_constant(value)
    if "arg_attrs" not in function.attributes:
        return True
    marks = function.attributes["arg_attrs"][ir.BlockArgument(value).arg_number]
    return "tf.aliasing_output" not in marks and "jax.buffer_donor" not in marks
