"""What the program does with the result of the equation that is being lowered.

Every answer is only an optimisation: where the program is unknown, it is no.
"""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Any

from jax_maskops import _dtypes
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.place import being_lowered

_MOST_FOLLOWED = 16  # values that are computed from the result


class _Readers:
    """The equations that take each variable, for the jaxprs of one module."""

    def __init__(self, module_context: Any):
        self._by_jaxpr: dict[Any, dict[int, list[Any]]] = {}

    def of(self, jaxpr: Any, variable: Any) -> list[Any]:
        if jaxpr not in self._by_jaxpr:
            readers = self._by_jaxpr[jaxpr] = collections.defaultdict(list)
            for equation in jaxpr.eqns:
                for operand in set(map(id, equation.invars)):
                    readers[operand].append(equation)
        return self._by_jaxpr[jaxpr][id(variable)]


class Uses:
    """Of the first result. Ask while its rule runs."""

    def __init__(self, ctx: Any):
        self._ctx = ctx

    def equation(self) -> Any:
        """That whose rule runs, or None."""
        return next((own for _, own in self._levels()), None)

    def as_first_operand(self) -> list[Any]:
        """The equations that take it so, in order."""
        found = self._result()
        return [own for own in self._readers(*found) if own.invars[0] is found[1]] if found else []

    def is_only_returned(self) -> bool:
        """By the whole program."""
        levels = list(itertools.islice(self._levels(), 2))
        return len(levels) == 1 and not self._readers(levels[0][0], levels[0][1].outvars[0])

    def outlasts_one_pass(self) -> bool:
        """Whether it goes into a larger array, or by several ways into a smaller one."""
        is_shared = (found := self._result()) and len(self._readers(*found)) > 1
        return any(
            _size(made) > _size(variable) or (is_shared and _size(made) < _size(variable))
            for variable, reader in self._followed()
            for made in reader.outvars
        )

    def is_reduced_or_contracted(self) -> bool:
        """Whether it is itself reduced along an axis, or a factor of a matrix product."""
        readers = self._readers(*found) if (found := self._result()) else []
        return any(_reduces(reader) or _contracts(reader) for reader in readers)

    def reaches_reduction(self) -> bool:
        """Whether it is reduced along an axis, perhaps after steps that keep its size."""
        return any(_reduces(reader) for _, reader in self._followed())

    def _followed(self) -> Iterator[tuple[Any, Any]]:
        """It and the arrays of its size that are computed from it, each with each reader."""
        if not (found := self._result()):
            return
        jaxpr, result = found
        followed = [result]
        for variable in itertools.islice(followed, _MOST_FOLLOWED):
            for reader in self._readers(jaxpr, variable):
                yield variable, reader
                followed += [made for made in reader.outvars if _size(made) == _size(result)]

    def _result(self) -> tuple[Any, Any] | None:
        """Its jaxpr, and its variable."""
        return next(((jaxpr, equation.outvars[0]) for jaxpr, equation in self._levels()), None)

    def _levels(self) -> Iterator[tuple[Any, Any]]:
        return being_lowered(self._ctx.module_context.module)

    def _readers(self, jaxpr: Any, variable: Any) -> list[Any]:
        return per_module(self._ctx, _Readers).of(jaxpr, variable)


def _size(variable: Any) -> int:
    return getattr(variable.aval, "size", 0)


def _float_shapes(equation: Any) -> list[tuple[int, ...]]:
    """Of its operands and then its results, if all are floating."""
    avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    are_floats = all(hasattr(aval, "dtype") and _dtypes.kind(aval.dtype) == "f" for aval in avals)
    return [aval.shape for aval in avals] if are_floats else []


def _reduces(equation: Any) -> bool:
    """Whether it makes a smaller array with fewer axes of one, as a slice never does."""
    match _float_shapes(equation):
        case [operand, result]:
            return len(result) < len(operand) and math.prod(result) < math.prod(operand)
    return False


def _contracts(equation: Any) -> bool:
    """Whether it makes one array of two that do not broadcast together."""
    match _float_shapes(equation):
        case [first, second, _]:
            pairs = zip(reversed(first), reversed(second), strict=False)
            return any(one != other and 1 not in (one, other) for one, other in pairs)
    return False
