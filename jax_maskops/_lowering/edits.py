"""Writes StableHLO directly, mostly to change code that has already been lowered."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from jax_maskops._lowering.origins import fused_producers, producer_of, repeated_axes, unreshaped

_LEAST_REPEATS = 64  # of a row, from which storing it costs next to nothing


def scalar_type(bits: int) -> ir.Type:
    return ir.RankedTensorType.get((), ir.IntegerType.get_signless(bits))


def true_token() -> ir.Value:
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(scalar_type(1), ir.BoolAttr.get(True)))


def full(tensor: Any, number: int) -> ir.Value:
    """A constant of an integer type."""
    width = tensor.element_type.width
    bits = np.array(number % (1 << width), f"u{width // 8}")
    return stablehlo.constant(ir.DenseElementsAttr.get(bits, type=tensor))


def compare(value: ir.Value, direction: str, number: int) -> ir.Value:
    attribute = stablehlo.ComparisonDirectionAttr.get(direction)
    return stablehlo.compare(value, full(value.type, number), attribute)


def all_of(flags: ir.Value) -> ir.Value:
    start, axes = true_token(), range(ir.RankedTensorType(flags.type).rank)
    reduce = stablehlo.ReduceOp([start.type], [flags], [start], ir.DenseI64ArrayAttr.get(axes))
    with ir.InsertionPoint(body := reduce.body.blocks.append(start.type, start.type)):
        stablehlo.return_([stablehlo.and_(*body.arguments)])
    return reduce.result


def blocks(operation: Any) -> list[ir.Block]:
    return [block for region in operation.regions for block in region]


def function_around(operation: Any) -> Any:
    return operation if operation.name == "func.func" else function_around(operation.parent)


def terminator(block: ir.Block) -> Any:
    return block.operations[len(block.operations) - 1].operation


def also_return(block: ir.Block, values: Sequence[ir.Value]) -> None:
    end = terminator(block)
    ir.Operation.create(end.name, operands=[*end.operands, *values], ip=ir.InsertionPoint(end))
    end.erase()


def also_require(test: ir.Block, condition: ir.Value) -> None:
    """Makes a loop end unless the condition holds."""
    with ir.InsertionPoint(end := terminator(test)):
        end.operands[0] = stablehlo.and_(end.operands[0], condition)


def with_more_results(
    operation: Any, types: Sequence[ir.Type], operands: Sequence[ir.Value] = ()
) -> Any:
    """Replaces an operation by one that has further results, and perhaps operands.

    Python's handles on its blocks and their arguments become invalid.
    """
    attributes = (operation.attributes[at] for at in range(len(operation.attributes)))
    wider = ir.Operation.create(
        operation.name,
        results=[*(result.type for result in operation.results), *types],
        operands=[*operation.operands, *operands],
        attributes={own.name: own.attr for own in attributes},
        regions=len(operation.regions),
        loc=operation.location,
        ip=ir.InsertionPoint(operation),
    )
    for old, new in zip(operation.regions, wider.regions, strict=True):
        old.blocks[0].append_to(new)
    for before, after in zip(operation.results, wider.results, strict=False):
        before.replace_all_uses_with(after)
    operation.erase()
    return wider


def update_result_types(function: Any) -> None:
    """To those of the values that it returns, which have become more."""
    types = [value.type for value in terminator(function.entry_block).operands]
    if "res_attrs" in function.attributes:
        added = [ir.DictAttr.get({})] * (len(types) - len(function.type.results))
        function.attributes["res_attrs"] = function.attributes["res_attrs"] + added
    signature = ir.FunctionType.get(function.type.inputs, types)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def carrying_more(loop: Any, values: Sequence[ir.Value]) -> Any:
    """Replaces a loop by one that starts with further values. Its step has yet to return them."""
    for block in blocks(loop):
        for value in values:
            block.add_argument(value.type, loop.location)
    return with_more_results(loop, [value.type for value in values], values)


def _copy_of_test(loop: Any, state: Sequence[ir.Value], before: Any) -> ir.Value:
    """Whether the loop goes on from this state."""
    copy = loop.clone(ip=False)
    test = blocks(copy)[0]
    for argument, value in zip(test.arguments, state, strict=True):
        argument.replace_all_uses_with(value)
    *operations, end = (own.operation for own in test)
    for operation in operations:
        operation.move_before(before)
    goes_on = end.operands[0]
    copy.erase()
    return goes_on


def with_test_in_step(loop: Any) -> Any:
    """Replaces a loop by one whose test only reads a flag, which each step sets for the next."""
    test, step = blocks(loop)
    first = _copy_of_test(loop, list(loop.operands), before=loop)
    following = _copy_of_test(loop, list(terminator(step).operands), before=terminator(step))
    for operation in reversed(list(test)):
        operation.erase()
    also_return(step, [following])
    loop = carrying_more(loop, [first])
    with ir.InsertionPoint(test := blocks(loop)[0]):
        stablehlo.return_(list(test.arguments)[-1:])
    return loop


def split_into_rounds(loop: Any, length: int) -> Any:
    """Makes each step of the loop an inner loop of up to so many steps, and returns that."""
    step, types = blocks(loop)[1], [result.type for result in loop.results]
    with ir.InsertionPoint(round_block := step.create_after(*types)):
        steps_left = full(scalar_type(32), length)
        inner = stablehlo.WhileOp(types, round_block.arguments)
        stablehlo.return_(inner.results)
    step.append_to(inner.body)
    with ir.InsertionPoint(test := inner.cond.blocks.append(*types)):
        end = stablehlo.ReturnOp([true_token()]).operation
    end.operands[0] = _copy_of_test(loop, list(test.arguments), before=end)

    inner = carrying_more(inner.operation, [steps_left])
    test, step = blocks(inner)
    with ir.InsertionPoint(end):
        also_require(test, compare(list(test.arguments)[-1], "GT", 0))
    with ir.InsertionPoint(terminator(step)):
        fewer = stablehlo.subtract(list(step.arguments)[-1], full(steps_left.type, 1))
    also_return(step, [fewer])
    return inner


def store_repeated_rows(value: ir.Value) -> None:
    """Puts a barrier behind each computed row of floats that is broadcast to compute the value.

    XLA's CPU code would compute such a row, a window function for one, again for each use.
    """
    for producer in fused_producers(value):
        if producer.name != "stablehlo.broadcast_in_dim":
            continue
        row, result = producer.operands[0], producer.results[0]
        source, repeated = producer_of(unreshaped(row)), repeated_axes(result)
        shape = ir.RankedTensorType(result.type).shape
        if (
            source
            and source.name not in ("stablehlo.constant", "stablehlo.optimization_barrier")
            and isinstance(ir.RankedTensorType(row.type).element_type, ir.FloatType)
            and len(shape) - 1 not in repeated
            and math.prod(shape[axis] for axis in repeated) >= _LEAST_REPEATS
        ):
            with ir.InsertionPoint(producer):
                producer.operands[0] = stablehlo.OptimizationBarrierOp([row]).results[0]


def reduce_result(function: Any, combine: str, groups: np.ndarray) -> None:
    """Has the devices in each row of `groups` combine what the function returns."""
    with ir.InsertionPoint(end := terminator(function.entry_block)):
        result = end.operands[0]
        reduce = stablehlo.AllReduceOp(
            [result.type],
            [result],
            ir.DenseElementsAttr.get(np.ascontiguousarray(groups, np.int64)),
            channel_handle=stablehlo.ChannelHandle.get(1, 1),
            use_global_device_ids=True,
        )
    scalar = ir.RankedTensorType.get((), result.type.element_type)
    with ir.InsertionPoint(body := reduce.regions[0].blocks.append(scalar, scalar)):
        stablehlo.return_([getattr(stablehlo, combine)(*body.arguments)])
    end.operands[0] = reduce.result
