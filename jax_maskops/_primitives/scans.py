"""Checks a scan's constants and inputs once, before its first step.

A check in a step is a pass over the indices each time, and on a mesh or a GPU also a wait.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.extend.core.primitives import scan_p

from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.place import CALLS, Places
from jax_maskops._lowering.sharding import Aval
from jax_maskops._primitives import routing
from jax_maskops._primitives.check import Check
from jax_maskops._primitives.kernel import (
    Context,
    cpu_site,
    lower_function,
    own_settings,
    wrap_lowering,
)

# These cost little to compute a second time, for all steps at once.
_CHEAP = {"reshape", "squeeze", "broadcast_in_dim", "transpose", "slice", "split", "unstack"}
_CHEAP |= {"convert_element_type", "add", "sub", "mul"}


@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """A value of a step that does not depend on what the steps before it did."""

    position: int  # among the equation's results, or without one, among the scan's operands
    equation: JaxprEqn | None = None
    operands: Sequence["_Known | Literal"] = ()
    changes_in: tuple[Jaxpr, ...] = ()  # the steps of these scans, the outermost first
    per_step: int = 0  # if so, the size of the input that it comes from

    def of_all_steps(self, scanned: Sequence[Array]) -> Array:
        """With a first axis for each scan that it changes in."""

        @functools.cache
        def value(known: _Known) -> Array:
            if (equation := known.equation) is None:
                return scanned[known.position]

            def compute(*arrays: Array) -> Array:
                with equation.ctx.manager:
                    results = equation.primitive.bind(*arrays, **equation.params)
                return results[known.position] if equation.primitive.multiple_results else results

            scans = [getattr(own, "changes_in", ()) for own in known.operands]
            for _ in max(scans, key=len):
                compute = jax.vmap(compute, [0 if own else None for own in scans])
            return compute(*(value(a) if isinstance(a, _Known) else a.val for a in known.operands))

        return value(self)


class _Hoisting:
    """Finds the checks that every step runs on known values."""

    def __init__(self, ctx: Context):
        self._places = per_module(ctx, Places)
        self._site = cpu_site(ctx.replace(avals_in=[]), [])
        self.checks: list[tuple[Check, _Known]] = []

    def step_without_checks(
        self, step: Jaxpr, length: int, operands: Sequence[Any], outer: Sequence[Sequence[Any]]
    ) -> Jaxpr:
        """`outer` has the types of the scan's operands, and those of its results."""
        inner: list[list[Any]] = [step.in_avals, step.out_avals]
        if not length or not all(isinstance(aval, Aval) for avals in inner for aval in avals):
            return step
        # A step takes constants, carries and inputs. Only inputs and outputs have an axis of steps.
        first_input, carries = (
            sum(a.ndim == b.ndim for a, b in zip(*pair, strict=True))
            for pair in zip(outer, inner, strict=True)
        )
        inputs = [
            dataclasses.replace(own, changes_in=(*own.changes_in, step), per_step=aval.size)
            if isinstance(own, _Known)
            else None
            for own, aval in zip(operands[first_input:], inner[0][first_input:], strict=True)
        ]
        constants = operands[: first_input - carries]
        return self._without_checks(step, [*constants, *[None] * carries, *inputs])

    def _without_checks(self, jaxpr: Jaxpr, arguments: Sequence[Any]) -> Jaxpr:
        """A copy in which the checks that were found are marked as done, if there are any."""
        known = {v: own for v, own in zip(jaxpr.invars, arguments, strict=True) if own is not None}
        equations, found = [], len(self.checks)
        for equation in jaxpr.eqns:
            operands = [v if isinstance(v, Literal) else known.get(v) for v in equation.invars]
            if any(isinstance(own, _Known) for own in operands):
                known |= _known_results(equation, operands)
                equation = self._without_checks_in(jaxpr, equation, operands)
            equations.append(equation)
        if len(self.checks) == found:
            return jaxpr
        return self._places.add_copy(jaxpr, jaxpr.replace(eqns=equations))

    def _without_checks_in(self, jaxpr: Jaxpr, equation: JaxprEqn, operands: list[Any]) -> JaxprEqn:
        parameters = dict(equation.params)
        if equation.primitive is Check.primitive:
            parameters["kernel"] = self._hoisted(jaxpr, equation, operands)
        elif equation.primitive.name in CALLS:
            name = "jaxpr" if "jaxpr" in parameters else "call_jaxpr"
            parameters[name] = self._without_checks(parameters[name], operands)
        elif equation.primitive is scan_p:
            outer = [[own.aval for own in side] for side in (equation.invars, equation.outvars)]
            step, length = parameters["jaxpr"], parameters["length"]
            parameters["jaxpr"] = self.step_without_checks(step, length, operands, outer)
        return equation.replace(params=parameters)

    def _hoisted(self, jaxpr: Jaxpr, equation: JaxprEqn, operands: Sequence[Any]) -> Check:
        check, place = equation.params["kernel"], self._places.of(jaxpr, equation)
        if check.slot is not None or place is None:  # a slot is for the earliest error
            return check
        done = [
            at
            for at, own in enumerate(operands)
            if isinstance(own, _Known)
            and at not in check.done
            and routing.checks_before_scan(self._site, own.per_step)
        ]
        for at in done:
            early = dataclasses.replace(check, ranges=(check.ranges[at],), moved_from=place)
            self.checks.append((early, operands[at]))
        return dataclasses.replace(check, done=check.done.union(done))


def _known_results(equation: Any, operands: Sequence[Any]) -> dict[Any, _Known]:
    """None that is larger than its input, as all steps' values might then not fit in memory."""
    if equation.primitive.name not in _CHEAP or any(own is None for own in operands):
        return {}
    changing = [own for own in operands if isinstance(own, _Known) and own.changes_in]
    scans, per_step = next(((own.changes_in, own.per_step) for own in changing), ((), 0))
    if any(own.changes_in != scans for own in changing):
        return {}
    return {
        result: _Known(at, equation, operands, scans, per_step)
        for at, result in enumerate(equation.outvars)
        if not scans or result.aval.size <= per_step
    }


def _has_callbacks(jaxpr: Jaxpr) -> bool:
    return any(
        "callback" in own.primitive.name or any(map(_has_callbacks, jaxprs_in_params(own.params)))
        for own in jaxpr.eqns
    )


def _lower(rule: Callable[..., Any], ctx: Context, *values: Any, jaxpr: Jaxpr, **scan: Any) -> Any:
    hoisting, step = _Hoisting(ctx), jaxpr
    if not ctx.dim_var_values and scan["length"] > 1:
        operands, outer = list(map(_Known, range(len(values)))), (ctx.avals_in, ctx.avals_out)
        step = hoisting.step_without_checks(jaxpr, scan["length"], operands, outer)
    # XLA may run the checks beside the loop, so nothing may be watching its steps.
    if not hoisting.checks or jaxpr.effects or _has_callbacks(jaxpr):
        return rule(ctx, *values, jaxpr=jaxpr, **scan)

    @own_settings()
    def check_all_steps(*scanned: Array) -> list[Array]:
        return [check(known.of_all_steps(scanned)) for check, known in hoisting.checks]

    lower_function(check_all_steps, ctx.replace(), *values)
    return rule(ctx, *values, jaxpr=step, **scan)


wrap_lowering(scan_p, _lower)
