"""Where an equation sits in the whole program.

JAX lowers an inner jit, a checkpoint or a loop's body once and reuses the code wherever that is
called, so the calls that lead to a lowering rule are only one of its uses. This module finds all of
them in the program's jaxpr. JAX gives a rule no jaxpr, so it is read from the callers' frames. If
that fails, no scope is named, no shards are taken to be in lockstep, and no loop is seen.
"""

import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax.extend.core import jaxprs_in_params

from jax_maskops._lowering.module import per_module

# These run their jaxpr once, on their own operands.
CALLS = {"jit", "closed_call", "call", "eval_jaxpr", "remat2", "checkpoint"}
CALLS |= {"custom_jvp_call", "custom_vjp_call"}
# Every shard that reaches one of these runs its jaxpr, and equally often.
_UNCONDITIONAL = CALLS | {"scan"}
_SCOPES_OF_JAX = {"rematted_computation"}


class Place(NamedTuple):
    scopes: tuple[str, ...]  # the jax.named_scopes that enclose every use
    lockstep: frozenset[str]  # manual axes along which every shard runs it if one does
    steps: float = 0  # of the longest loop around it; infinite for a while_loop

    def shared_with(self, other: "Place") -> "Place":
        """What holds for code that is used in both places."""
        pairs = zip(self.scopes, other.scopes, strict=False)
        common = itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)
        scopes = tuple(scope for scope, _ in common)
        return Place(scopes, self.lockstep & other.lockstep, max(self.steps, other.steps))


def scopes_in(name_stack: Any) -> tuple[str, ...]:
    """The user's own names, without those of transformations."""
    names = (entry.name for entry in name_stack.stack if type(entry).__name__ == "Scope")
    return tuple(name for name in names if name not in _SCOPES_OF_JAX)


class Places:
    """Of the jaxprs of one module's program."""

    def __init__(self, module_context: Any):
        lowering = list(being_lowered(module_context.module))
        self._by_id = _places_of_jaxprs(lowering[-1][0]) if lowering else {}
        self._copies: list[Any] = []  # kept, so that their ids stay valid

    def of(self, jaxpr: Any, equation: Any) -> Place | None:
        """None in a jaxpr that a lowering rule has traced."""
        if (place := self._by_id.get(id(jaxpr))) is None:
            return None
        return place._replace(scopes=place.scopes + scopes_in(equation.source_info.name_stack))

    def add_copy[T](self, jaxpr: T, copy: T) -> T:
        """The copy, which will be lowered in place of the jaxpr."""
        self._copies.append(copy)
        if id(jaxpr) in self._by_id:
            self._by_id[id(copy)] = self._by_id[id(jaxpr)]
        return copy


def current_place(ctx: Any) -> Place:
    """Of the equation that a lowering rule was called for."""
    return next(_enclosing_places(ctx), None) or Place((), frozenset())


def loop_steps(ctx: Any) -> float:
    """Of the current place, also for a primitive that another one's lowering has bound."""
    return next((place.steps for place in _enclosing_places(ctx) if place), 0)


def _enclosing_places(ctx: Any) -> Iterator[Place | None]:
    """Of the equations being lowered, innermost first."""
    places = per_module(ctx, Places)
    return itertools.starmap(places.of, being_lowered(ctx.module_context.module))


def being_lowered(module: Any) -> Iterator[tuple[Any, Any]]:
    """The jaxprs being lowered into the module, innermost first, with their current equations."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "jaxpr_subcomp":
            names = frame.f_locals
            if any(name not in names for name in ("ctx", "jaxpr", "eqn")):
                return
            if names["ctx"].module is module:
                yield names["jaxpr"], names["eqn"]


def _places_of_jaxprs(program: Any) -> dict[int, Place]:
    """By their ids, which stay valid since the program refers to all of them."""
    places: dict[int, Place] = {}

    def visit(jaxpr: Any, place: Place) -> None:
        known = places.get(id(jaxpr))
        place = places[id(jaxpr)] = place.shared_with(known or place)
        if place == known:
            return
        for equation in jaxpr.eqns:
            for inner in jaxprs_in_params(equation.params):
                scopes = place.scopes + scopes_in(equation.source_info.name_stack)
                lockstep = _lockstep_inside(equation, place.lockstep)
                visit(inner, Place(scopes, lockstep, _steps_inside(equation, place.steps)))

    visit(program, Place((), frozenset()))
    return places


def _steps_inside(equation: Any, outside: float) -> float:
    if equation.primitive.name != "scan":
        return math.inf if equation.primitive.name == "while" else outside
    length = equation.params["length"]
    return max(outside, length if isinstance(length, int) else math.inf)


def _lockstep_inside(equation: Any, outside: frozenset[str]) -> frozenset[str]:
    """A predicate that is typed as the same on all shards is not trusted.

    It may come from a floating sum whose order, and so whose rounding, differs between GPUs.
    """
    name, parameters = equation.primitive.name, equation.params
    if name != "shard_map":
        return outside if name in _UNCONDITIONAL else frozenset()
    added = parameters.get("newly_manual_axes", parameters.get("manual_axes", ()))  # by JAX version
    return outside | frozenset(added).difference(parameters["mesh"].manual_axes)
