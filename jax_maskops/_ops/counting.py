"""nonzero, bincount and repeat_interleave, whose results' lengths depend on values."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._ops import inputs
from jax_maskops._ops.array_types import like_x
from jax_maskops._ops.call import Call, clipped, with_shape
from jax_maskops._ops.options import Implementation, Mode, resolve
from jax_maskops._ops.program import program
from jax_maskops._plain.addressing import coordinates
from jax_maskops._primitives.check import After
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import constant
from jax_maskops._primitives.listing import ListCells
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes import rules


def nonzero(
    x: ArrayLike,
    *,
    size: int | None = None,
    as_tuple: bool = False,
    fill_value: int | Sequence[int] | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
) -> Any:
    """The coordinates of the elements that are not zero, in row-major order.

    `out[k]` is the position of the k-th such element, so the result is `[size, x.ndim]`.

    Args:
        x: Numbers or bools.
        size: The number of rows, by default as many as there are. Under `mode="drop"` more are cut.
        as_tuple: Whether to return one vector for each axis instead.
        fill_value: What pads the result: an integer, or one for each axis. By default it is each
            axis's size, which is out of range, so that `mode="drop"` ignores it.
        mode, implementation: See `options`.

    Raises:
        TypeError: If x is traced and `size` is not given.
        JaxRuntimeError: Under `mode="raise"`, if `size` is too small.

    >>> mo.nonzero(jnp.array([[0, 5], [7, 0]]), size=3).tolist()
    [[0, 1], [1, 0], [2, 2]]
    """
    name = "nonzero"
    x, options = inputs.array(name, "x", x), resolve(name, mode, implementation)
    if _dtypes.kind(x.dtype) == "k":
        raise TypeError(f"{name}: x has dtype {x.dtype}; expected numbers or bools")
    if size is None:
        size, options = inputs.selected_count(name, x), resolve(name, "drop", implementation)
    fill = None if fill_value is None else inputs.index(name, "fill_value", fill_value)
    static = inputs.static_size(name, "size", size), inputs.flag(name, "as_tuple", as_tuple)
    return program(_nonzero, name, options, *static)(x, fill)


def _nonzero(call: Call, size: int, as_tuple: bool, x: Array, fill: Array | None) -> Any:
    shape = x.shape or (1,)
    mask = _is_nonzero(with_shape(x, shape))
    if fill is not None and fill.shape not in ((), (len(shape),)):
        raise ValueError(
            f"{call.name}: fill_value has shape {fill.shape}; expected () or {(len(shape),)}"
        )
    message = f"size {size} is too small: x has {{}} elements that are not zero"
    numbers, total = ListCells(size, **call.kernel_options).bind(mask)
    numbers = After()(call.check([total], [Range(0, size, message)]), numbers)
    dtype = max(jax.dtypes.canonicalize_dtype(int), *map(_dtypes.counter, shape))
    with _dtypes.allowing(dtype, numbers.dtype):
        columns = [along.astype(dtype) for along in coordinates(numbers, shape)]
        padding = shape if fill is None else jnp.broadcast_to(fill, len(shape))
        for at in range(fill is None and 0 not in shape, len(shape)):  # the first may be right
            own = jnp.asarray(padding[at]).astype(dtype)
            columns[at] = jnp.where(numbers < mask.size, columns[at], own)
        return tuple(columns) if as_tuple else jnp.stack(columns, 1)[:, : x.ndim]


def _is_nonzero(x: Array) -> Array:
    """By the bits, since XLA's comparisons take subnormal numbers for zero."""
    if x.dtype == np.bool_:
        return x
    if _dtypes.kind(x.dtype) == "c":
        return _is_nonzero(x.real) | _is_nonzero(x.imag)
    if _dtypes.kind(x.dtype) != "f" or _dtypes.is_float8(x.dtype):
        return x != np.zeros((), x.dtype)
    bits = lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}")
    return bits + bits != np.zeros((), bits.dtype)  # without the sign


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Counts how often each integer occurs in a vector.

    `out[n]` is the sum of `weights[i]` over every i that has `x[i] == n`.

    Args:
        x: A vector of integers.
        weights: A vector like x, by default of ones. The result has its dtype, or the default
            integer one if it is a narrower integer or bool.
        minlength: The least length of the result.
        length: Its length, by default enough for the largest value.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If x is traced and `length` is not given.
        ValueError: If the shapes do not fit, or `length` is below `minlength`.
        JaxRuntimeError: Under `mode="raise"`, if a value is negative or does not fit.

    >>> mo.bincount(jnp.array([0, 2, 2]), length=4).tolist()
    [1, 0, 2, 0]
    """
    name = "bincount"
    x, minlength = inputs.index(name, "x", x), inputs.static_size(name, "minlength", minlength)
    if length is None:
        length = max(inputs.largest(name, "length", "x", x) + 1, minlength)
    elif (length := inputs.static_size(name, "length", length)) < minlength:
        raise ValueError(f"{name}: length is {length}; expected at least minlength, {minlength}")
    weights = None if weights is None else inputs.array(name, "weights", weights)
    return program(_bincount, name, resolve(name, mode, implementation, deterministic), length)(
        x, weights
    )


def _bincount(call: Call, length: int, x: Array, weights: Array | None) -> Array:
    if x.ndim != 1:
        raise ValueError(f"{call.name}: x has shape {x.shape}; expected a vector")
    if weights is None:
        weights = constant(1, (1,), int)
    elif weights.shape != x.shape:
        raise ValueError(f"{call.name}: weights has shape {weights.shape}; expected x's, {x.shape}")
    call.reduction("sum", weights.dtype)
    if _dtypes.kind(weights.dtype) in "biu" and weights.dtype.itemsize < 4:
        weights = weights.astype(int)  # a narrow sum would wrap
    address = call.address(rules.segments(call.name, x.shape, x.shape, 0), (length,), [x], "x")
    return address.write(constant(0, (length,), weights.dtype), weights, "sum", neutral_x=True)


def repeat_interleave(
    x: ArrayLike,
    repeats: ArrayLike,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Repeats each slice of x along `dim`.

    For `dim=0`, the result is `repeats[0]` copies of `x[0]`, then `repeats[1]` of `x[1]`, and so
    on.

    Args:
        x: The array to read.
        repeats: A vector with one count for each slice, or one count for all.
        dim: The axis. Without it, x is flattened first.
        output_size: The total of the counts. Under `mode="drop"` the result is cut or padded with 0
            to this length, and a negative count is 0.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If the counts are traced and `output_size` is not given.
        ValueError: If there are not as many counts as slices.
        JaxRuntimeError: Under `mode="raise"`, if a count is negative, or the total is not
            `output_size`.

    >>> mo.repeat_interleave(jnp.array([7, 8, 9]), jnp.array([2, 0, 1])).tolist()
    [7, 7, 9]
    """
    name = "repeat_interleave"
    x, repeats = inputs.array(name, "x", x), inputs.index(name, "repeats", repeats)
    axis = (
        None
        if dim is None
        else rules.axis_of(name, "dim", inputs.static_int(name, "dim", dim), x.shape)
    )
    slices = x.size if axis is None or not x.ndim else x.shape[axis]
    if repeats.shape not in ((), (1,), (slices,)):
        raise ValueError(f"{name}: repeats has shape {repeats.shape}; expected () or {(slices,)}")
    is_needed = output_size is None or repeats.size == 1  # reading it waits for the device
    known = np.asarray(repeats) if is_needed and not inputs.is_traced(repeats) else None
    if output_size is None:
        if known is None:
            raise TypeError(f"{name}: output_size is needed when repeats is traced")
        output_size = int(np.broadcast_to(known, slices).clip(0).sum(dtype=np.int64))
    size = inputs.static_size(name, "output_size", output_size)
    options = resolve(name, mode, implementation, deterministic)
    if known is not None and known.size == 1 and 0 <= known.item() * slices == size:
        return program(_repeat_evenly, name, options, axis, max(known.item(), 0))(x)
    return program(_repeat, name, options, axis, size)(x, repeats)


@like_x
def _repeat_evenly(call: Call, axis: int | None, repeats: int, x: Array) -> Array:
    return jnp.repeat(x, repeats, axis if x.ndim else None)


@like_x
def _repeat(call: Call, axis: int | None, size: int, x: Array, repeats: Array) -> Array:
    x, axis = (x.ravel(), 0) if axis is None or not x.ndim else (x, axis)
    repeats = jnp.broadcast_to(repeats, x.shape[axis])
    listing = ListCells(size, **call.kernel_options)
    dtype = listing.dtype(repeats)
    counts = repeats if repeats.dtype == dtype else clipped(repeats, 0, size)
    with _dtypes.allowing(dtype):
        sources, total = listing.bind(counts.astype(dtype))
    limits = [
        Range(0, size, f"a count {{}} is out of range for output_size {size}"),
        Range(size, size, f"the counts add up to {{}}; expected output_size, {size}"),
    ]
    token = call.check([repeats, with_shape(total, (1,))], limits)
    layout = rules.per_slice(call.name, x.shape, axis, (size,), False)
    sources = with_shape(sources, tuple(size if at == axis else 1 for at in range(x.ndim)))
    read = Gather(layout, **call.kernel_options)
    return read(token, x, sources)
