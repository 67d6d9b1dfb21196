"""Moves range checks out of the steps of loops.

XLA compiles a loop of cheap steps to one piece of CPU code, unless it holds a custom call, and then
the loop is up to a hundred times slower. On a mesh, a check also makes devices wait in each step.
So `while more: step(); check(index)` becomes

    while more:
        while more, for one round of steps:
            step(); kept = where(kept is in range, index, kept)
        check(kept)

Nothing after the loop sees its results before the last check has passed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func as func_dialect
from jax.extend.mlir.dialects import stablehlo

from jax_maskops._lowering import edits
from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.ranges import KnownRanges

func: Any = func_dialect  # its type stubs lack the constructors that it has

# A round has as many steps as compute this many elements, so that an error is not long in coming.
_ROUND_ELEMENTS, _MOST_STEPS = 1 << 27, 1 << 16
_INNER_STEPS = 256  # assumed of a loop within a step
# These pass arrays on, or change a small part of one.
_FREE = {"case", "return", "func.return", "dynamic_update_slice", "scatter", "reshape", "constant"}
_FREE |= {"optimization_barrier", "sdy.sharding_constraint"}
_READS = {"gather", "dynamic_slice", "slice"}  # these skip most of their operand


class _Movable(NamedTuple):
    """A function of integer arrays that checks them."""

    function: Any
    bounds: Sequence[Bounds]  # for each array; they fit its type
    raises: bool  # or else it records the first error, and the program goes on
    in_while_loop: bool  # which might never end after a bad value


class _Lifted(NamedTuple):
    """An array that a check has yet to read."""

    check: _Movable
    position: int  # among the check's arguments
    value: ir.Value

    def lowest(self) -> ir.Value:
        tensor = self.check.function.type.inputs[self.position]
        return edits.full(tensor, self.check.bounds[self.position][0])

    def is_good(self, value: ir.Value) -> ir.Value:
        low, high = self.check.bounds[self.position]
        return stablehlo.and_(edits.compare(value, "GE", low), edits.compare(value, "LE", high))


class _Contents(NamedTuple):
    """Of some code, and of all that it calls."""

    has_checks: bool = False  # that can be lifted out of it
    has_effects: bool = False  # or callbacks, but not counting those of checks
    elements: int = 0  # roughly how many it computes outside its loops
    elements_in_loops: int = 0


class LoopChecks:
    """The checks of one module that may be moved."""

    def __init__(self, module_context: Any):
        self._module = module_context
        self._checks: dict[str, _Movable] = {}
        self._depth = 0  # how many loops are being lowered
        self._with_inner_loops: list[Any] = []  # functions
        self._lifted_functions: dict[str, tuple[str, list[_Lifted]]] = {}
        self._contents_of_function = functools.cache(
            lambda name: self._contents(self._module.symbol_table[name].entry_block)
        )

    def emit(
        self,
        lower: Callable[..., Sequence[ir.Value]],
        values: Sequence[ir.Value],
        bounds: Sequence[Bounds],
        raises: bool,
        in_while_loop: bool,
    ) -> ir.Value:
        """The token of a check that `lower` emits. It stays here unless a loop takes it out."""
        types = [value.type for value in values], [edits.scalar_type(1)]
        function = func.FuncOp("movable_check", types, visibility="private", ip=self._module.ip)
        self._module.symbol_table.insert(function)
        with ir.InsertionPoint(block := function.add_entry_block()):
            func.return_(lower(*block.arguments))
        self._checks[function.name.value] = _Movable(function, bounds, raises, in_while_loop)
        return func.CallOp(function, list(values)).result

    def lower_loop(self, lower: Callable[[], Any], known: KnownRanges) -> Any:
        """The results of `lower`, which emits a while operation.

        Inner loops wait for the outermost, since rounds of their own would slow down its steps.
        """
        self._depth += 1
        try:
            results = lower()
        finally:
            self._depth -= 1
        if not self._checks:
            return results
        emitted = (own.operation for own in ir.InsertionPoint.current.block)
        loop = [own for own in emitted if own.name == "stablehlo.while"][-1]
        home = edits.function_around(loop)
        if self._depth:
            self._with_inner_loops.append(home)
            return results
        # Code outside the loop may call these functions too. Callers come before what they call.
        others = (own for own in dict.fromkeys(reversed(self._with_inner_loops)) if own != home)
        for operation in (loop, *others):
            self._move_out_of_loops(operation)
        self._with_inner_loops.clear()
        known.forget()
        return results

    def _move_out_of_loops(self, operation: Any) -> None:
        if operation.name != "stablehlo.while" or not self._move_out_of(operation):
            for inner in [own.operation for block in edits.blocks(operation) for own in block]:
                self._move_out_of_loops(inner)

    def _move_out_of(self, loop: Any) -> bool:
        """Whether it rewrote the loop: not if the steps after a bad index could be noticed."""
        contents = self._contents(*edits.blocks(loop))
        length = _ROUND_ELEMENTS // max(contents.elements + contents.elements_in_loops, 1)
        if not contents.has_checks or contents.has_effects or length < 2:
            return False
        inner = edits.split_into_rounds(loop, min(length, _MOST_STEPS))
        end = edits.terminator(inner.block)
        kept = self._lift_from_loop(inner, may_end=False)
        values = (own.value for own in kept)
        with ir.InsertionPoint(end):
            for check in (own.check for own in kept if own.position == 0):
                func.CallOp(check.function, [next(values) for _ in check.bounds])
        return True

    def _contents(self, *blocks: ir.Block) -> _Contents:
        parts = [self._contents_of(own.operation) for block in blocks for own in block]
        checks, effects, *counts = zip(_Contents(), *parts, strict=True)
        return _Contents(any(checks), any(effects), *map(sum, counts))

    def _contents_of(self, operation: Any) -> _Contents:
        name, attributes = operation.name.removeprefix("stablehlo."), operation.attributes
        if name == "func.call":
            callee = attributes["callee"].value
            return _Contents(True) if callee in self._checks else self._contents_of_function(callee)
        has_checks, has_effects, elements, in_loops = self._contents(*edits.blocks(operation))
        if name == "custom_call":
            target = attributes["call_target_name"].value
            acts = "has_side_effect" in attributes and attributes["has_side_effect"].value
            has_effects = "callback" in target or (acts and not target.startswith("maskops_"))
        if name == "while":
            elements, in_loops = 0, in_loops + _INNER_STEPS * elements
        elif name not in _FREE:
            arrays = [*operation.results, *(() if name in _READS else operation.operands)]
            elements += max(map(_size, arrays), default=0)
        return _Contents(has_checks and name in ("case", "while"), has_effects, elements, in_loops)

    def _lift(self, block: ir.Block) -> list[_Lifted]:
        """Takes the checks out of a block, and out of its calls, branches and loops."""
        lifters = {
            "func.call": self._lift_from_call,
            "stablehlo.case": self._lift_from_branches,
            "stablehlo.while": self._lift_from_loop,
        }
        lifted: list[_Lifted] = []
        # A loop leaves the checks of its first test behind, for another turn.
        while holders := [a.operation for a in block if self._contents_of(a.operation).has_checks]:
            lifted += [own for holder in holders for own in lifters[holder.name](holder)]
        return lifted

    def _lift_from_call(self, call: Any) -> list[_Lifted]:
        name = call.attributes["callee"].value
        if check := self._checks.get(name):
            lifted = [_Lifted(check, *pair) for pair in enumerate(call.operands)]
            with ir.InsertionPoint(call):
                call.result.replace_all_uses_with(edits.true_token())
            call.erase()
            return lifted
        if name not in self._lifted_functions:  # in a copy, as other code may call it too
            copy = self._module.symbol_table[name].operation.clone(ip=self._module.ip).opview
            self._module.symbol_table.insert(copy)
            lifted = self._lift(copy.entry_block)
            edits.also_return(copy.entry_block, [own.value for own in lifted])
            edits.update_result_types(copy)
            self._lifted_functions[name] = copy.name.value, lifted
        name, lifted = self._lifted_functions[name]
        call.attributes["callee"] = ir.FlatSymbolRefAttr.get(name)
        return _as_results(call, lifted)

    def _lift_from_branches(self, case: Any) -> list[_Lifted]:
        branches = edits.blocks(case)
        found = [(branch, own) for branch in branches for own in self._lift(branch)]
        for branch in branches:
            with ir.InsertionPoint(edits.terminator(branch)):
                values = [own.value if home == branch else own.lowest() for home, own in found]
            edits.also_return(branch, values)
        return _as_results(case, [own for _, own in found])

    def _lift_from_loop(self, loop: Any, may_end: bool = True) -> list[_Lifted]:
        """The first bad values of its steps, or else good ones."""
        if self._contents(edits.blocks(loop)[0]).has_checks:
            loop = edits.with_test_in_step(loop)  # a test can carry nothing
        lifted = self._lift(edits.blocks(loop)[1])
        with ir.InsertionPoint(loop):
            start = [own.lowest() for own in lifted]
        loop = edits.carrying_more(loop, start)
        (test, step), added = edits.blocks(loop), slice(-len(lifted), None)
        with ir.InsertionPoint(edits.terminator(step)):
            kept = _first_bad(lifted, list(step.arguments)[added])
        edits.also_return(step, kept)
        with ir.InsertionPoint(edits.terminator(test)):
            for own, value in zip(lifted, list(test.arguments)[added], strict=True):
                if may_end and own.check.raises and own.check.in_while_loop:
                    edits.also_require(test, edits.all_of(own.is_good(value)))
        return _in_last_results(loop, lifted)


def _first_bad(lifted: Sequence[_Lifted], earlier: Sequence[ir.Value]) -> list[ir.Value]:
    """Each element keeps its first bad value. Checks that record keep the whole of that step."""
    pairs = [(own, own.is_good(old)) for own, old in zip(lifted, earlier, strict=True)]
    recorded = (edits.all_of(flags) for own, flags in pairs if not own.check.raises)
    all_good = functools.reduce(stablehlo.and_, recorded, edits.true_token())
    replaced = (flags if own.check.raises else all_good for own, flags in pairs)
    return list(map(stablehlo.select, replaced, (own.value for own in lifted), earlier))


def _as_results(operation: Any, lifted: Sequence[_Lifted]) -> list[_Lifted]:
    """Makes the operation give these arrays too, which its code already returns."""
    wider = edits.with_more_results(operation, [own.value.type for own in lifted])
    return _in_last_results(wider, lifted)


def _in_last_results(operation: Any, lifted: Sequence[_Lifted]) -> list[_Lifted]:
    added = list(operation.results)[-len(lifted) :]
    return [own._replace(value=value) for own, value in zip(lifted, added, strict=True)]


def _size(value: ir.Value) -> int:
    return math.prod(value.type.shape) if isinstance(value.type, ir.RankedTensorType) else 0


def with_checks_moved_out(
    rule: Callable[..., Any], ctx: Any, *values: Any, **parameters: Any
) -> Any:
    """Lowers a while loop with JAX's own rule. A loop without checks stays as it is."""
    lower = functools.partial(rule, ctx, *values, **parameters)
    return per_module(ctx, LoopChecks).lower_loop(lower, per_module(ctx, KnownRanges))
