"""What the program does with the result of the equation that is being lowered.

Every answer is only an optimisation: where the program is unknown, it is no.
"""

import collections
import itertools
from typing import Any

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
        return next((own for _, own in being_lowered(self._ctx.module_context.module)), None)

    def as_first_operand(self) -> list[Any]:
        """The equations that take it so, in order."""
        found = self._result()
        return [own for own in self._readers(*found) if own.invars[0] is found[1]] if found else []

    def is_only_returned(self) -> bool:
        """By the whole program."""
        levels = list(itertools.islice(being_lowered(self._ctx.module_context.module), 2))
        return len(levels) == 1 and not self._readers(levels[0][0], levels[0][1].outvars[0])

    def outlasts_one_pass(self) -> bool:
        """Whether it goes into a larger array, or by several ways into a smaller one."""
        if not (found := self._result()):
            return False
        jaxpr, result = found
        followed, is_shared = [result], len(self._readers(jaxpr, result)) > 1
        for variable in itertools.islice(followed, _MOST_FOLLOWED):
            for made in (a for own in self._readers(jaxpr, variable) for a in own.outvars):
                size = getattr(made.aval, "size", 0)
                if size == result.aval.size:
                    followed.append(made)
                elif is_shared or size > result.aval.size:
                    return True
        return False

    def _result(self) -> tuple[Any, Any] | None:
        """Its jaxpr, and its variable."""
        lowering = being_lowered(self._ctx.module_context.module)
        return next(((jaxpr, equation.outvars[0]) for jaxpr, equation in lowering), None)

    def _readers(self, jaxpr: Any, variable: Any) -> list[Any]:
        return per_module(self._ctx, _Readers).of(jaxpr, variable)
