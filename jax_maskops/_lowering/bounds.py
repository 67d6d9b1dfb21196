"""Bounds on an integer array that follow from the code that computes it, whatever its inputs are.

An operation that is not listed here may give any number of its type. Bools are 0 and 1.
"""

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from jax_maskops._lowering.origins import producer_of

Bounds = tuple[int, int]

_DEEPEST = 48  # how many operations an expression is followed back through


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _span(numbers: Iterable[int]) -> Bounds:
    numbers = list(numbers)
    return min(numbers), max(numbers)


def _hull(*parts: Bounds) -> Bounds:
    return _span(itertools.chain(*parts))


def _at_corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    """For a function that is monotonic in each argument."""
    return lambda *operands: _span(itertools.starmap(function, itertools.product(*operands)))


def _quotient(a: Bounds, b: Bounds) -> Bounds | None:
    toward_zero = _at_corners(lambda n, d: n // d if n >= 0 else -(-n // d))
    return toward_zero(a, b) if b[0] > 0 else None


def _remainder(a: Bounds, b: Bounds) -> Bounds | None:
    return (max(min(a[0], 0), 1 - b[1]), min(max(a[1], 0), b[1] - 1)) if b[0] > 0 else None


def _and(a: Bounds, b: Bounds) -> Bounds | None:
    if a == b == (1, 1):
        return a
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _selected(condition: Bounds, true: Bounds, false: Bounds) -> Bounds:
    return _hull(*((false, true)[outcome] for outcome in condition))


def _compared(direction: str, a: Bounds, b: Bounds) -> Bounds:
    low, high = a[0] - b[1], a[1] - b[0]
    test = getattr(operator, direction.lower())
    return _span(int(test(difference, 0)) for difference in (low, high, min(max(0, low), high)))


_ELEMENTWISE: dict[str, Callable[..., Bounds | None]] = {
    "add": _at_corners(operator.add),
    "subtract": _at_corners(operator.sub),
    "multiply": _at_corners(operator.mul),
    "minimum": _at_corners(min),
    "maximum": _at_corners(max),
    "clamp": _at_corners(lambda low, value, high: min(max(value, low), high)),
    "sign": _at_corners(lambda value: (value > 0) - (value < 0)),
    "convert": _hull,
    "divide": _quotient,
    "remainder": _remainder,
    "and": _and,
    "select": _selected,
}
# These only move the elements of some operands.
_MOVED = {
    **dict.fromkeys(("reshape", "broadcast_in_dim", "transpose", "reverse"), slice(1)),
    **dict.fromkeys(("slice", "dynamic_slice", "sdy.sharding_constraint"), slice(1)),
    **dict.fromkeys(("pad", "dynamic_update_slice"), slice(2)),
    "concatenate": slice(None),
}


def _limits(value: ir.Value) -> Bounds | None:
    integer = ir.RankedTensorType(value.type).element_type
    if not isinstance(integer, ir.IntegerType):
        return None
    low = 0 if integer.is_unsigned or integer.width == 1 else -(1 << (integer.width - 1))
    return low, low + (1 << integer.width) - 1


def _picks_an_operand(reduce: Any, number: int) -> bool:
    """Whether a result of a reduction is always one of the two that it combines, as in argmax."""
    body = reduce.regions[0].blocks[0]
    choice = producer_of(list(body)[-1].operands[number])
    pair = set(list(body.arguments)[number :: len(reduce.results)])
    return bool(choice) and choice.name == "stablehlo.select" and set(choice.operands[1:]) <= pair


class _Node(NamedTuple):
    """A value, within the calls that were followed into their functions to reach it."""

    value: ir.Value
    calls: tuple[Any, ...]

    @property
    def name(self) -> str:
        producer = producer_of(self.value)
        return producer.name.removeprefix("stablehlo.") if producer else ""


_Case = tuple[_Node, Bounds] | None  # what is assumed of one element of a node


class Analysis:
    """Of one module, whose values are not freed while it lives."""

    def __init__(self, functions: ir.SymbolTable):
        self._functions = functions
        self._found: dict[tuple[_Node, _Case], Bounds] = {}

    def bounds(self, value: ir.Value) -> Bounds:
        """For a value of an integer type or of bools."""
        return self._bounds(self._node(value, ()), None, _DEEPEST)

    def _node(self, value: ir.Value, calls: tuple[Any, ...]) -> _Node:
        """Looks through calls, and the arguments of the functions that they call."""
        producer = producer_of(value)
        if producer and producer.name == "func.call":
            function: Any = self._functions[producer.attributes["callee"].value]
            returned = list(function.regions[0].blocks[0])[-1].operands
            return self._node(returned[ir.OpResult(value).result_number], (*calls, producer))
        if calls and not producer:
            return self._node(calls[-1].operands[ir.BlockArgument(value).arg_number], calls[:-1])
        return _Node(value, calls)

    def _operands(self, node: _Node) -> list[_Node]:
        return [self._node(own, node.calls) for own in producer_of(node.value).operands]

    def _bounds(self, node: _Node, case: _Case, depth: int) -> Bounds:
        if case and node == case[0]:
            return case[1]
        limits = _limits(node.value)
        assert limits is not None
        if not depth or not node.name:
            return limits
        if (node, case) not in self._found:
            if node.name in _ELEMENTWISE or node.name == "compare":
                own = self._elementwise(node, case, depth - 1)
            else:
                own = self._moved_or_made(node, depth - 1)
            # Beyond its type's limits, it may have wrapped around.
            self._found[node, case] = own if own and within(own, limits) else limits
        return self._found[node, case]

    def _elementwise(self, node: _Node, case: _Case, depth: int) -> Bounds | None:
        operands = self._operands(node)
        if not all(_limits(own.value) for own in operands):
            return None
        if not case and node.name == "select" and operands[-1].name in ("remainder", "divide"):
            return self._by_sign(node, operands[-1], depth)
        found = [self._bounds(own, case, depth) for own in operands]
        if node.name != "compare":
            return _ELEMENTWISE[node.name](*found)
        direction = producer_of(node.value).attributes["comparison_direction"]
        return _compared(stablehlo.ComparisonDirectionAttr(direction).value, *found)

    def _by_sign(self, select: _Node, truncated: _Node, depth: int) -> Bounds:
        """`%` corrects by the remainder's sign, and `//` by the dividend's. Each sign is a case."""
        signed = truncated if truncated.name == "remainder" else self._operands(truncated)[0]
        low, high = self._bounds(signed, None, depth)
        cases = (low, min(high, -1)), (max(low, 0), min(high, 0)), (max(low, 1), high)
        return _hull(*(self._bounds(select, (signed, c), depth) for c in cases if c[0] <= c[1]))

    def _moved_or_made(self, node: _Node, depth: int) -> Bounds | None:
        name, producer = node.name, producer_of(node.value)
        number = ir.OpResult(node.value).result_number

        def among(operands: slice) -> Bounds:
            return _hull(
                *(self._bounds(own, None, depth) for own in self._operands(node)[operands])
            )

        if name in _MOVED:
            return among(_MOVED[name])
        if name == "sort" or (name == "reduce" and _picks_an_operand(producer, number)):
            return among(slice(number, None, len(producer.results)))
        if name == "gather":  # a shard may read 0 for a place that no shard has
            return _hull((0, 0), among(slice(1)))
        if name == "chlo.top_k" and number == 1:
            return _positions(producer.operands[0], -1)
        if name == "iota":
            return _positions(node.value, producer.attributes["iota_dimension"].value)
        return _constant(producer.attributes["value"]) if name == "constant" else None


def _positions(value: ir.Value, axis: int) -> Bounds | None:
    size = ir.RankedTensorType(value.type).shape[axis]  # negative if it is symbolic
    return (0, size - 1) if size > 0 else None


def _constant(numbers: Any) -> Bounds | None:
    """NumPy cannot read the types that are narrower than a byte."""
    if not isinstance(numbers, ir.DenseElementsAttr):
        return None
    tensor = ir.RankedTensorType(numbers.type)
    if 0 in tensor.shape or ir.IntegerType(tensor.element_type).width < 8:
        return None
    array = np.asarray(numbers)
    return int(array.min()), int(array.max())
