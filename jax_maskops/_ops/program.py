"""Runs a public function's body as a compiled program, on an array or a Ref."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.extend.source_info_util import current_name_stack

from jax_maskops import _dtypes
from jax_maskops._lowering.place import scopes_in
from jax_maskops._ops import tracing
from jax_maskops._ops.call import Call, Requirement
from jax_maskops._ops.inputs import InPlace, is_traced
from jax_maskops._ops.options import Options, not_static


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Requirements:
    """Lets a jitted function return them."""

    items: tuple[Requirement, ...]


class _Situation(NamedTuple):
    """What a call's surroundings add to its arguments."""

    eager: bool = True  # it is not part of a larger program
    met: frozenset[Requirement] = frozenset()  # the requirements that need no check
    scopes: tuple[str, ...] = ()  # name an eager call in messages


_ALONE = _Situation()


def program[Result](
    body: Callable[..., Result], name: str, options: Options, *static: Any
) -> Callable[..., Result]:
    """`body(call, *static, x, *arrays)` as a compiled function of x and the arrays."""
    try:
        return _program(body, name, options, _ALONE, *static).run
    except TypeError:
        raise not_static(name, *static) from None


class _Program:
    def __init__(
        self,
        body: Callable[..., Any],
        name: str,
        options: Options,
        situation: _Situation,
        *static: Any,
    ):
        eager, met, scopes = situation

        def trace(x: Any, *arrays: Array) -> tuple[Array, Call]:
            call = Call(name, options, jax.tree.leaves(arrays), met, eager)
            scoped = jax.named_scope("/".join(scopes))(body) if scopes else body
            return scoped(call, *static, x, *arrays), call

        def compute(*arrays: Array) -> Array:
            return trace(*arrays)[0]

        def update(ref: Any, *arrays: Array) -> None:
            result = compute(ref[...], *arrays)
            if result.shape != ref.shape:
                raise ValueError(
                    f"{name}: the result has shape {result.shape}; expected the Ref's, {ref.shape}"
                )
            ref[...] = result

        def check(shape: tuple[int, ...], dtype: np.dtype, *arrays: Array) -> list[Array]:
            return trace(lax.full(shape, 0, dtype), *arrays)[1].tokens

        def requirements(x: Any, *arrays: Array) -> _Requirements:
            call = trace(x[...] if isinstance(x, jax.Ref) else x, *arrays)[1]
            return _Requirements(tuple(call.requirements))

        compute.__name__ = update.__name__ = name
        # Inlined, so that a lowering can see where the caller's operands come from.
        self._compute = jax.jit(compute, inline=jax.Inline.JAX_EARLY)
        self._update = jax.jit(update, inline=jax.Inline.JAX_EARLY)
        self._check = jax.jit(check, static_argnums=(0, 1))
        self._requirements = jax.jit(requirements)
        self._options = options
        self._variant = lambda situation: _program(body, name, options, situation, *static)

    def run(self, x: Any, *arrays: Any) -> Any:
        chosen = self if tracing.is_bare() else self._specialised(x, arrays)
        if type(x) is not InPlace:
            return chosen._compute(x, *arrays)
        # A failed program loses the buffers it was to write, so the checks run first, alone.
        if self._options.raises and not (
            tracing.is_staged() or any(map(is_traced, (x.ref, *jax.tree.leaves(arrays))))
        ):
            for token in chosen._check(x.shape, x.dtype, *arrays):
                token.block_until_ready()
        return chosen._update(x.ref, *arrays)

    def _specialised(self, x: Any, arrays: tuple[Any, ...]) -> "_Program":
        """The variant for this call.

        Inside a program, concrete indices in range lose their check. An eager call gets its scope.
        """
        checks = self._options.checks
        if not tracing.is_staged():
            if checks and (names := current_name_stack()).stack:
                return self._variant(_Situation(scopes=scopes_in(names)))
            return self
        staged = self._variant(_Situation(eager=False))
        leaves = jax.tree.leaves(arrays)
        if not checks or not any(map(_is_concrete_index, leaves)):
            return staged
        wanted = staged._requirements.eval_shape(x.ref if type(x) is InPlace else x, *arrays).items
        met = frozenset(r for r in wanted if _is_met(r, leaves[r.argument]))
        return self._variant(_Situation(eager=False, met=met))


_program = functools.lru_cache(maxsize=4096, typed=True)(_Program)


def _is_concrete_index(array: Any) -> bool:
    if is_traced(array) or _dtypes.kind(array.dtype) not in "biu":
        return False
    return not isinstance(array, Array) or array.is_fully_addressable


def _is_met(requirement: Requirement, array: Any) -> bool:
    if not _is_concrete_index(array):
        return False
    values = np.asarray(jax.device_get(array))
    if values.dtype == np.bool_:
        values = np.asarray(np.count_nonzero(values))
    return requirement.low <= int(values.min()) and int(values.max()) <= requirement.high
