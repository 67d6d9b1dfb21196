"""The underscore forms, which update a jax.Ref."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate

import jax

from jax_maskops._ops import at, elements, masks, slices
from jax_maskops._ops.inputs import InPlace


def _in_place[**Arguments](
    function: Callable[Concatenate[Any, Arguments], jax.Array], arguments: str, result: list[int]
) -> Callable[Concatenate[jax.Ref, Arguments], None]:
    """`arguments` and `result` make the docstring's example."""
    name = function.__name__

    def update(x: jax.Ref, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if not isinstance(x, jax.Ref):
            raise TypeError(
                f"{name}_: x is a {type(x).__name__}; expected a Ref from jax.new_ref. JAX arrays "
                f"cannot change, so use x = {name}(x, ...) for one"
            )
        function(InPlace(x), *args, **kwargs)

    update.__name__ = update.__qualname__ = f"{name}_"
    _summary, *details, _example = (inspect.getdoc(function) or "\n\n").split("\n\n")
    example = f">>> x = jax.new_ref(jnp.array([1, 2, 3]))\n>>> mo.{name}_(x, {arguments})"
    update.__doc__ = "\n\n".join(
        [
            f"`{name}` in place: x is a `jax.Ref`, which receives the result.",
            *details,
            f"{example}\n>>> x[...].tolist()\n{result}",
        ]
    )
    update.__signature__ = inspect.signature(function).replace(return_annotation=None)  # type: ignore[attr-defined]
    return update


masked_fill_ = _in_place(masks.masked_fill, "x[...] > 1, 0", [1, 0, 0])
masked_scatter_ = _in_place(masks.masked_scatter, "x[...] > 1, jnp.array([7, 8])", [1, 7, 8])
scatter_ = _in_place(elements.scatter, "0, [2, 0], jnp.array([7, 8])", [8, 2, 7])
scatter_add_ = _in_place(elements.scatter_add, "0, [2, 2], jnp.array([7, 8])", [1, 2, 18])
scatter_reduce_ = _in_place(elements.scatter_reduce, '0, [2, 2], 2, "prod"', [1, 2, 12])
put_along_axis_ = _in_place(elements.put_along_axis, "[-1], 7, axis=0", [1, 2, 7])
index_add_ = _in_place(slices.index_add, "0, [1], jnp.array([7]), alpha=2", [1, 16, 3])
index_reduce_ = _in_place(slices.index_reduce, '0, [1], jnp.array([7]), "amax"', [1, 7, 3])
index_copy_ = _in_place(slices.index_copy, "0, [1], jnp.array([7])", [1, 7, 3])
index_fill_ = _in_place(slices.index_fill, "0, [0, -1], 7", [7, 2, 7])
index_put_ = _in_place(at.index_put, "(slice(1, None),), 7", [1, 7, 7])
