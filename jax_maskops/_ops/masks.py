"""masked_fill, masked_scatter and masked_select."""

import math

from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops._ops import inputs
from jax_maskops._ops.array_types import like_x
from jax_maskops._ops.call import Call
from jax_maskops._ops.counts import check_count, count_selected, pad_selection
from jax_maskops._ops.options import Implementation, Mode, resolve
from jax_maskops._ops.program import program
from jax_maskops._primitives.kernel import broadcast
from jax_maskops._primitives.masked import Compress, Expand
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes import rules


def masked_fill(
    x: ArrayLike, mask: ArrayLike, value: ArrayLike, *, implementation: Implementation = None
) -> Array:
    """Returns x with `value` wherever `mask` is true.

    `out[i] = value[i] if mask[i] else x[i]`.

    Args:
        x: The array to start from. The result has its dtype.
        mask: Bools, which broadcast together with x.
        value: A scalar, or an array that broadcasts to the result. It has a gradient.
        implementation: See `options`.

    Raises:
        TypeError: If the value cannot be cast to x's dtype under the `same_kind` rule, or the mask
            is not bool.
        ValueError: If the shapes do not broadcast.

    >>> mo.masked_fill(jnp.array([1, 2, 3]), jnp.array([True, False, True]), 0).tolist()
    [0, 2, 0]
    """
    name = inputs.called("masked_fill", x)
    x = inputs.array(name, "x", x)
    run = program(_masked_fill, name, resolve(name, "drop", implementation))
    return run(x, inputs.mask(name, mask), inputs.values(name, "value", value, x.dtype))


def masked_scatter(
    x: ArrayLike,
    mask: ArrayLike,
    source: ArrayLike,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
) -> Array:
    """Returns x with the cells that `mask` selects replaced by the elements of `source`, in order.

    The k-th selected cell, in row-major order, gets `source.ravel()[k]`.

    Args:
        x: The array to start from. The result has its dtype.
        mask: Bools, which broadcast together with x.
        source: An array of any shape. Its surplus is ignored. Under `mode="drop"` x keeps its
            values once the source runs out.
        mode, implementation: See `options`.

    Raises:
        TypeError: If the source cannot be cast to x's dtype under the `same_kind` rule, or the mask
            is not bool.
        ValueError: If the shapes do not broadcast.
        JaxRuntimeError: Under `mode="raise"`, if the source is too short.

    >>> mask = jnp.array([True, False, True, False])
    >>> mo.masked_scatter(jnp.array([1, 2, 3, 4]), mask, jnp.array([10, 20, 30])).tolist()
    [10, 2, 20, 4]
    """
    name = inputs.called("masked_scatter", x)
    x = inputs.array(name, "x", x)
    run = program(_masked_scatter, name, resolve(name, mode, implementation))
    return run(x, inputs.mask(name, mask), inputs.values(name, "source", source, x.dtype))


def masked_select(
    x: ArrayLike,
    mask: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    mode: Mode = None,
    implementation: Implementation = None,
) -> Array:
    """Returns a vector of the cells that `mask` selects, in row-major order.

    `out[k]` is the k-th element of x at which the mask is true.

    Args:
        x: The array to read.
        mask: Bools, which broadcast together with x.
        size: The length of the result, by default the number selected. Under `mode="drop"` a longer
            selection is cut.
        fill_value: The scalar that pads a shorter selection.
        mode, implementation: See `options`.

    Raises:
        TypeError: If the mask is not bool, or is traced and `size` is not given.
        ValueError: If the shapes do not broadcast.
        JaxRuntimeError: Under `mode="raise"`, if `size` is too small.

    >>> x = jnp.array([1, 2, 3, 4])
    >>> jax.jit(lambda x: mo.masked_select(x, x > 2, size=3, fill_value=-1))(x).tolist()
    [3, 4, -1]
    """
    name = "masked_select"
    x, mask = inputs.array(name, "x", x), inputs.mask(name, mask)
    fill = inputs.fill_value(name, fill_value, x.dtype)
    options = resolve(name, mode, implementation)
    if size is None:
        repeats = math.prod(rules.masked(name, x.shape, mask.shape)) // max(mask.size, 1)
        size, fill = inputs.selected_count(name, mask) * repeats, None
        options = resolve(name, "drop", implementation)  # it fits
    size = inputs.static_size(name, "size", size)
    return program(_masked_select, name, options, size)(x, mask, fill)


def _together(call: Call, x: Array, mask: Array) -> tuple[Array, Array]:
    """x with the result's shape, and the mask with its rank."""
    shape = rules.masked(call.name, x.shape, mask.shape)
    x = lax.expand_dims(x, range(len(shape) - x.ndim))
    mask = call.reshaped(mask, (1,) * (len(shape) - mask.ndim) + mask.shape)
    return broadcast(x, shape, like=mask), mask


@like_x
def _masked_fill(call: Call, x: Array, mask: Array, value: Array) -> Array:
    return call.fill_where(*_together(call, x, mask), value)


@like_x
def _masked_scatter(call: Call, x: Array, mask: Array, source: Array) -> Array:
    x, mask = _together(call, x, mask)
    row_rank = rules.row_rank(x.shape, mask.shape, source.shape)
    packed = source.shape[: source.ndim - row_rank]
    row = math.prod(source.shape[len(packed) :])
    if row in (0, 1):
        shape, room, unit = x.shape, source.size, "elements"
    else:
        shape, room, unit = x.shape[:-row_rank] + (1,) * row_rank, math.prod(packed), "rows"
    message = f"source is too short: it has {room} {unit}, but the mask selects {{}}"
    token = check_count(call, mask, shape, Range(0, room, message))
    expand = Expand(packed, 0, row_rank, **call.kernel_options)
    return expand(token, x, mask, source.astype(x.dtype))


@like_x
def _masked_select(call: Call, size: int, x: Array, mask: Array, fill: Array | None) -> Array:
    x, mask = _together(call, x, mask)
    message = f"size {size} is too small: the mask selects {{}} elements"
    token = check_count(call, mask, x.shape, Range(0, size, message))
    packed = Compress((size,), **call.kernel_options)(token, x, mask)
    if fill is None:
        return packed
    return pad_selection(call, packed, 0, count_selected(call, mask, x.shape), fill)
