"""Checks a loop's constants, and a scan's inputs, once before its first step.

A check in a step is a pass over the indices each time, and on a mesh or a GPU also a wait.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params
from jax.extend.core.primitives import cond_p, scan_p, while_p

from jax_maskops import _dtypes
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.place import CALLS, Places
from jax_maskops._lowering.sharding import Aval
from jax_maskops._lowering.site import Site
from jax_maskops._primitives.check import Check
from jax_maskops._primitives.kernel import (
    Context,
    cpu_site,
    lower_function,
    own_settings,
    wrap_lowering,
)
from jax_maskops._primitives.routing import checks

# These cost little to compute a second time, for all steps at once.
_CHEAP = {"reshape", "squeeze", "broadcast_in_dim", "transpose", "slice", "split", "unstack"}
_CHEAP |= {"convert_element_type", "add", "sub", "mul", "clamp"}
_CHEAP |= {"eq", "ne", "lt", "le", "gt", "ge", "not", "and", "or"}


@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """A value of a step that does not depend on what the steps before it did."""

    position: int  # among the equation's results, or without one, among the loop's operands
    equation: JaxprEqn | None = None
    operands: Sequence["_Known | Literal"] = ()
    changes_in: tuple[Jaxpr, ...] = ()  # the steps of these scans, the outermost first
    per_step: int = 0  # if so, the size of the input that it comes from

    def of_all_steps(self, operands: Sequence[Array]) -> Array:
        """With a first axis for each scan that it changes in."""

        @functools.cache
        def value(known: _Known) -> Array:
            if (equation := known.equation) is None:
                return operands[known.position]

            def compute(*arrays: Array) -> Array:
                with equation.ctx.manager:
                    results = equation.primitive.bind(*arrays, **equation.params)
                return results[known.position] if equation.primitive.multiple_results else results

            scans = [getattr(own, "changes_in", ()) for own in known.operands]
            for _ in max(scans, key=len):
                compute = jax.vmap(compute, [0 if own else None for own in scans])
            return compute(*(value(a) if isinstance(a, _Known) else a.val for a in known.operands))

        return value(self)


class _Branch(NamedTuple):
    """Of a cond whose choice is known."""

    choice: _Known
    number: int


class _EarlyCheck(NamedTuple):
    check: Check  # of one value
    value: _Known
    branches: tuple[_Branch, ...]  # that a step takes to reach it

    def run(self, operands: Sequence[Array]) -> None:
        values = self.value.of_all_steps(operands)
        for choice, number in self.branches:
            taken = choice.of_all_steps(operands) == number
            taken = lax.expand_dims(taken, range(taken.ndim, values.ndim))
            values = jnp.where(taken, values, values.dtype.type(0))
        self.check(values)

    def can_skip_other_branches(self) -> bool:
        """Whether a 0 can stand for the value in each step that does not reach the check."""
        (limits,), scans = self.check.ranges, self.value.changes_in
        choices = [own.choice.changes_in for own in self.branches]
        fits = all(own == scans[: len(own)] for own in choices)
        return not choices or (fits and limits.low <= 0 <= limits.high)


class _Hoisting:
    """Finds the checks of known values, in steps that are known to reach them."""

    def __init__(self, ctx: Context, pays: Callable[[Site | None, _Known, Aval], bool]):
        self._places = per_module(ctx, Places)
        self._pays = functools.partial(pays, cpu_site(ctx.replace(avals_in=[]), []))
        self._checks: list[_EarlyCheck] = []
        self._branches: tuple[_Branch, ...] = ()  # around the code that is being searched

    def is_of_use(self, *jaxprs: Jaxpr) -> bool:
        """XLA may run the checks beside the loop, so nothing may be watching these parts of it."""
        return bool(self._checks) and not any(own.effects or _has_callbacks(own) for own in jaxprs)

    def check(self, *operands: Array) -> list[Array]:
        """Runs those that were found, on the loop's operands."""
        with own_settings():
            for check in self._checks:
                check.run(operands)
        return []  # their side effects keep them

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
        return self.without_checks(step, [*constants, *[None] * carries, *inputs])

    def without_checks(self, jaxpr: Jaxpr, arguments: Sequence[Any]) -> Jaxpr:
        """A copy in which the checks that were found are marked as done, if there are any."""
        known = {v: own for v, own in zip(jaxpr.invars, arguments, strict=True) if own is not None}
        equations, found = [], len(self._checks)
        for equation in jaxpr.eqns:
            operands = [v if isinstance(v, Literal) else known.get(v) for v in equation.invars]
            if any(isinstance(own, _Known) for own in operands):
                known |= _known_results(equation, operands)
                equation = self._without_checks_in(jaxpr, equation, operands)
            equations.append(equation)
        if len(self._checks) == found:
            return jaxpr
        return self._places.add_copy(jaxpr, jaxpr.replace(eqns=equations))

    def _without_checks_in(self, jaxpr: Jaxpr, equation: JaxprEqn, operands: list[Any]) -> JaxprEqn:
        parameters = dict(equation.params)
        if equation.primitive is Check.primitive:
            parameters["kernel"] = self._hoisted(jaxpr, equation, operands)
        elif equation.primitive.name in CALLS:
            name = "jaxpr" if "jaxpr" in parameters else "call_jaxpr"
            parameters[name] = self.without_checks(parameters[name], operands)
        elif equation.primitive is scan_p:
            outer = [[own.aval for own in side] for side in (equation.invars, equation.outvars)]
            step, length = parameters["jaxpr"], parameters["length"]
            parameters["jaxpr"] = self.step_without_checks(step, length, operands, outer)
        elif equation.primitive is cond_p and isinstance(operands[0], _Known):
            parameters["branches"] = self._branches_without_checks(
                parameters["branches"], *operands
            )
        return equation.replace(params=parameters)

    def _branches_without_checks(
        self, branches: Sequence[Jaxpr], choice: _Known, *operands: Any
    ) -> tuple[Jaxpr, ...]:
        around, found = self._branches, []
        for number, branch in enumerate(branches):
            self._branches = (*around, _Branch(choice, number))
            found.append(self.without_checks(branch, operands))
        self._branches = around
        return tuple(found)

    def _hoisted(self, jaxpr: Jaxpr, equation: Any, operands: Sequence[Any]) -> Check:
        check, place = equation.params["kernel"], self._places.of(jaxpr, equation)
        if check.slot is not None or place is None:  # a slot is for the earliest error
            return check
        done = set(check.done)
        for at, own in enumerate(operands):
            if (
                isinstance(own, _Known)
                and at not in done
                and self._pays(own, equation.invars[at].aval)
            ):
                alone = dataclasses.replace(check, ranges=(check.ranges[at],), moved_from=place)
                if (early := _EarlyCheck(alone, own, self._branches)).can_skip_other_branches():
                    self._checks.append(early)
                    done.add(at)
        return dataclasses.replace(check, done=frozenset(done))


def _known_results(equation: Any, operands: Sequence[Any]) -> dict[Any, _Known]:
    """Without those larger than their input, which for all steps might not fit in memory."""
    if equation.primitive.name not in _CHEAP or any(own is None for own in operands):
        return {}
    if not all(_dtypes.kind(own.aval.dtype) in ("b", "i", "u") for own in equation.invars):
        return {}  # floats might be rounded differently in the step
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


def _lower_scan(
    rule: Callable[..., Any], ctx: Context, *values: Any, jaxpr: Jaxpr, **scan: Any
) -> Any:
    if not ctx.dim_var_values and scan["length"] > 1:
        hoisting = _Hoisting(ctx, lambda cpu, own, _: checks.checks_before_scan(cpu, own.per_step))
        operands, outer = list(map(_Known, range(len(values)))), (ctx.avals_in, ctx.avals_out)
        step = hoisting.step_without_checks(jaxpr, scan["length"], operands, outer)
        if hoisting.is_of_use(jaxpr):
            lower_function(hoisting.check, ctx.replace(), *values)
            jaxpr = step
    return rule(ctx, *values, jaxpr=jaxpr, **scan)


def _lower_while(rule: Callable[..., Any], ctx: Context, *values: Any, **loop: Any) -> Any:
    """Its operands are the test's constants, the step's, and the carries."""
    test, step, first = loop["cond_jaxpr"], loop["body_jaxpr"], loop["cond_nconsts"]
    end = first + loop["body_nconsts"]
    if ctx.dim_var_values or test.out_avals[0].ndim:  # under vmap, the test has a result per lane
        return rule(ctx, *values, **loop)
    hoisting = _Hoisting(ctx, lambda cpu, _, aval: checks.checks_before_while(cpu, aval.size))
    known = [_Known(at) if at < end else None for at in range(first, len(values))]
    unchecked = hoisting.without_checks(step, known)

    def check_unless_empty(*operands: Array) -> list[Array]:
        (has_step,) = jaxpr_as_fun(test)(*operands[:first], *operands[end:])
        lax.cond(has_step, hoisting.check, lambda *_: [], *operands)
        return []

    if hoisting.is_of_use(test, step):
        lower_function(check_unless_empty, ctx.replace(), *values)
        loop["body_jaxpr"] = unchecked
    return rule(ctx, *values, **loop)


wrap_lowering(scan_p, _lower_scan)
wrap_lowering(while_p, _lower_while)
