"""Which integer arrays the code lowered so far has checked, or needs no check of.

Every answer is only an optimisation: where nothing is known, the array is checked.
"""

from collections.abc import Hashable
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from jax_maskops._lowering.bounds import Analysis, Bounds, within
from jax_maskops._lowering.origins import producer_of, repeated_axes, unrepeated, unreshaped

# Equal operands and attributes give these equal results.
_REPEATABLE = {"add", "subtract", "multiply", "divide", "remainder", "negate", "abs", "sign", "and"}
_REPEATABLE |= {"or", "xor", "not", "minimum", "maximum", "shift_left", "shift_right_arithmetic"}
_REPEATABLE |= {"shift_right_logical", "clamp", "compare", "select", "convert", "constant", "iota"}
_REPEATABLE |= {"reshape", "broadcast_in_dim", "transpose", "reverse", "concatenate", "pad"}
_REPEATABLE |= {"slice", "dynamic_slice", "gather", "sdy.sharding_constraint", "func.return"}
_DEEPEST = 24  # how many operations an expression is followed back through


class KnownRanges:
    """Lives as long as the lowering of one module."""

    def __init__(self, module_context: Any):
        self.deferred: dict[Hashable, Any] = {}  # pending checks, by block and token
        self._functions = module_context.symbol_table
        self.forget()

    def forget(self) -> None:
        """Must follow any edit that frees a value, since a later one may take its address."""
        self._analysis = Analysis(self._functions)
        self._checks: dict[Hashable, list[tuple[Bounds, ir.Value]]] = {}
        self._stored: dict[Hashable, ir.Value] = {}
        self._first_equal: dict[ir.Value, ir.Value] = {}
        self._first_result: dict[Hashable, ir.Value] = {}

    def is_always_within(self, value: ir.Value, bounds: Bounds) -> bool:
        return within(self._analysis.bounds(value), bounds)

    def earlier_token(self, value: ir.Value, bounds: Bounds, slot: int | None) -> ir.Value | None:
        """That of a check in the current block of the same numbers, with bounds no wider."""
        checks = self._checks.get(self._key(value, slot), [])
        return next((token for own, token in checks if within(own, bounds)), None)

    def add(self, value: ir.Value, bounds: Bounds, slot: int | None, token: ir.Value) -> None:
        self._checks.setdefault(self._key(value, slot), []).append((bounds, token))

    def stored(self, value: ir.Value) -> ir.Value:
        """The value behind a barrier, which equal values share so that XLA can merge calls."""
        source, shape = unreshaped(value), ir.RankedTensorType(value.type).shape
        if not producer_of(source) or any(shape[axis] > 1 for axis in repeated_axes(value)):
            return value
        key = ir.InsertionPoint.current.block, self._number(source)
        if key not in self._stored:
            self._stored[key] = stablehlo.OptimizationBarrierOp([source]).results[0]
        return stablehlo.reshape(value.type, self._stored[key])

    def _key(self, value: ir.Value, slot: int | None) -> Hashable:
        return ir.InsertionPoint.current.block, self._number(unrepeated(value)), slot

    def _number(self, value: ir.Value, depth: int = _DEEPEST) -> ir.Value:
        """The first value seen that is computed in the same way from the same inputs."""
        if value in self._first_equal:
            return self._first_equal[value]
        producer = producer_of(value)
        if not depth or not producer or not (computation := self._computation(producer)):
            return value
        operands = tuple(self._number(operand, depth - 1) for operand in producer.operands)
        key = computation, operands, value.type, ir.OpResult(value).result_number
        self._first_equal[value] = self._first_result.setdefault(key, value)
        return self._first_equal[value]

    def _computation(self, operation: Any) -> Hashable:
        """What an operation does to its operands, or None unless it always does the same."""
        name, attributes = operation.name.removeprefix("stablehlo."), operation.attributes
        body: tuple[str, ...] = ()
        if name == "func.call":
            callee: Any = self._functions[attributes["callee"].value]
            repeats = all(
                self._computation(inner.operation) for inner in callee.regions[0].blocks[0]
            )
        elif name == "custom_call":
            repeats = "has_side_effect" not in attributes or not attributes["has_side_effect"].value
        elif name == "reduce":
            body = tuple(inner.operation.name for inner in operation.regions[0].blocks[0])
            repeats = body == ("stablehlo.add", "stablehlo.return")
        else:
            repeats = name in _REPEATABLE
        if not repeats or (operation.regions and not body):
            return None
        return name, tuple(
            (attributes[at].name, attributes[at].attr) for at in range(len(attributes))
        )
