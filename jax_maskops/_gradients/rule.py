"""Gives a reverse-mode rule forward mode and higher orders too."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jax_maskops._primitives.kernel import Kernel, Rule, shaped_like


def _without_residual(kernel: Kernel, *arrays: Array) -> tuple[Sequence[Array], None]:
    return kernel.bind(*arrays), None


def from_reverse(
    backward: Callable[..., dict[int, Array]],
    forward: Callable[..., tuple[Sequence[Array], Any]] = _without_residual,
) -> Rule:
    """The rule for a kernel's first result.

    `forward(kernel, *arrays)` returns the results and a residual, from kernels that have rules too.
    `backward(kernel, arrays, residual, cotangent)` returns cotangents by position, and must be
    built from operations that JAX can transpose.
    """

    def save(kernel: Kernel, *arrays: Array) -> Any:
        results, residual = forward(kernel, *arrays)
        return list(results), (arrays, residual)

    def pull_back(kernel: Kernel, saved: Any, cotangents: Sequence[Array]) -> tuple[Any, ...]:
        arrays, residual = saved
        found = backward(kernel, arrays, residual, cotangents[0])
        return tuple(
            shaped_like(found[at], jax.typeof(array)) if at in found else None
            for at, array in enumerate(arrays)
        )

    reverse = jax.custom_vjp(Kernel.bind, (0,))
    reverse.defvjp(save, pull_back)

    def push_forward(
        kernel: Kernel, arrays: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], Array]:
        moving = {at: tangent for at, tangent in enumerate(tangents) if tangent is not None}

        def of_moving(values: dict[int, Array]) -> tuple[Array, list[Array]]:
            first, *rest = reverse(kernel, *(values.get(at, a) for at, a in enumerate(arrays)))
            return first, rest

        first, pullback, rest = jax.vjp(of_moving, {at: arrays[at] for at in moving}, has_aux=True)
        (tangent,) = jax.linear_transpose(pullback, first)((moving,))
        return [first, *rest], tangent

    return push_forward
