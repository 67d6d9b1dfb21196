"""Scatters and gathers with one index for each element, along an axis."""

from typing import Any

import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops._ops import inputs
from jax_maskops._ops.array_types import like_x
from jax_maskops._ops.call import Address, Call, with_shape
from jax_maskops._ops.options import Implementation, Mode, Options, resolve
from jax_maskops._ops.program import program
from jax_maskops._shapes import rules


def scatter(
    x: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike | None = None,
    *,
    value: ArrayLike | None = None,
    reduce: str | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Writes `src` into x at the positions that `index` gives along `dim`.

    For `dim=0` in two dimensions, `out[index[i, j], j] = src[i, j]`. Of several writes to one cell
    the last wins.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: Integers with x's rank. They may be smaller than `src`, and than x along the other
            axes, and are never broadcast.
        src: The values, or one scalar for all.
        value: A scalar, in place of `src`.
        reduce: A reduction of `scatter_reduce`, in place of the overwrite.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If `src` cannot be cast to x's dtype under the `same_kind` rule.
        ValueError: If the index does not fit x or `src`.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.scatter(jnp.zeros(4, int), 0, jnp.array([2, 0]), jnp.array([7, 8])).tolist()
    [8, 0, 7, 0]
    """
    name = inputs.called("scatter", x)
    if (src is None) == (value is None):
        raise TypeError(f"{name}: expected either src or value")
    src = value if src is None else src
    options = resolve(name, mode, implementation, deterministic)
    return _scatter(name, x, dim, index, src, reduce, True, (None,), options)


def scatter_add(
    x: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Adds `src` into x at the positions that `index` gives along `dim`.

    For `dim=0` in two dimensions, `out[index[i, j], j] += src[i, j]`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: Integers with x's rank. They may be smaller than `src`, and than x along the other
            axes, and are never broadcast.
        src: The values, or one scalar for all.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If `src` cannot be cast to x's dtype under the `same_kind` rule.
        ValueError: If the index does not fit x or `src`.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.scatter_add(jnp.zeros(3, int), 0, jnp.array([2, 0, 2]), jnp.array([1, 2, 3])).tolist()
    [2, 0, 4]
    """
    name = inputs.called("scatter_add", x)
    options = resolve(name, mode, implementation, deterministic)
    return _scatter(name, x, dim, index, src, "sum", True, (), options)


def scatter_reduce(
    x: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    reduce: str,
    *,
    include_self: bool = True,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Reduces `src` into x at the positions that `index` gives along `dim`.

    For `dim=0` in two dimensions, `out[n, j]` is the reduction of `x[n, j]` and every `src[i, j]`
    that has `index[i, j] == n`. Ties share the gradient of an extremum.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: Integers with x's rank. They may be smaller than `src`, and than x along the other
            axes, and are never broadcast.
        src: The values, or one scalar for all.
        reduce: `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`.
        include_self: Whether x takes part in the cells that get an update. Other cells keep x.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If `src` cannot be cast to x's dtype under the `same_kind` rule, or that dtype
            has no such reduction.
        ValueError: If the index does not fit x or `src`.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> x, index, src = jnp.full(2, 9.0), jnp.array([0, 0]), jnp.array([1.0, 2.0])
    >>> mo.scatter_reduce(x, 0, index, src, "mean", include_self=False).tolist()
    [1.5, 9.0]
    """
    name = inputs.called("scatter_reduce", x)
    options = resolve(name, mode, implementation, deterministic)
    include_self = inputs.flag(name, "include_self", include_self)
    return _scatter(name, x, dim, index, src, reduce, include_self, (), options)


def gather(
    x: ArrayLike,
    dim: int,
    index: ArrayLike,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Reads x at the positions that `index` gives along `dim`. The result has the index's shape.

    For `dim=1` in two dimensions, `out[i, j] = x[i, index[i, j]]`.

    Args:
        x: The array to read.
        dim: The axis that the index addresses.
        index: Integers with x's rank. They may be smaller than x along the other axes, and are
            never broadcast. A negative one is out of range.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        ValueError: If the index does not fit x.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.gather(jnp.array([[1, 2], [3, 4]]), 1, jnp.array([[1], [0]])).tolist()
    [[2], [3]]
    """
    name = "gather"
    dim = inputs.static_int(name, "dim", dim)
    run = program(_gather, name, resolve(name, mode, implementation, deterministic), dim)
    return run(inputs.array(name, "x", x), inputs.index(name, "index", index))


def take_along_dim(
    x: ArrayLike,
    indices: ArrayLike,
    dim: int | None = None,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
    wrap_negative_indices: bool = True,
) -> Array:
    """`gather`, where x and `indices` broadcast along the other axes, as in NumPy.

    For `dim=1` in two dimensions, `out[i, j] = x[i, indices[i, j]]`.

    Args:
        x: The array to read.
        indices: Integers with x's rank.
        dim: The axis that they address. Without it, both arrays are flattened first.
        mode, implementation, deterministic: See `options`.
        wrap_negative_indices: Whether a negative index counts from the end, or is out of range.

    Raises:
        IndexError: If `dim` is not an axis of x.
        ValueError: If the shapes do not broadcast.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.take_along_dim(jnp.array([[1, 2], [3, 4]]), jnp.array([[-1]]), 1).tolist()
    [[2], [4]]
    """
    name = "take_along_dim"
    dim = None if dim is None else inputs.static_int(name, "dim", dim)
    wrap = inputs.flag(name, "wrap_negative_indices", wrap_negative_indices)
    options = resolve(name, mode, implementation, deterministic)
    run = program(_take_along_dim, name, options, dim, wrap)
    return run(inputs.array(name, "x", x), inputs.index(name, "indices", indices))


def put_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
    wrap_negative_indices: bool = True,
) -> Array:
    """Writes or reduces values into x along an axis, with Paddle's arguments.

    For `axis=0` in two dimensions, `out[indices[i, j], j] = values[i, j]`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        indices: Integers with x's rank.
        values: An array or a scalar.
        axis: The axis that the indices address.
        reduce: `"assign"`, where the last of duplicates wins, or a reduction of `scatter_reduce`.
        include_self: Whether x takes part in the cells that get an update. Other cells keep x.
        broadcast: Whether indices and values broadcast as in NumPy, or follow the rule of
            `scatter`.
        mode, implementation, deterministic: See `options`.
        wrap_negative_indices: Whether a negative index counts from the end, or is out of range.

    Raises:
        IndexError: If `axis` is not an axis of x.
        TypeError: If the values cannot be cast to x's dtype under the `same_kind` rule, or that
            dtype has no such reduction.
        ValueError: If the shapes do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.put_along_axis(jnp.zeros((2, 3), int), jnp.array([[-1]]), 5, axis=1).tolist()
    [[0, 0, 5], [0, 0, 5]]
    """
    name = inputs.called("put_along_axis", x)
    x, axis = inputs.array(name, "x", x), inputs.static_int(name, "axis", axis)
    static = (
        axis,
        reduce,
        inputs.flag(name, "include_self", include_self),
        inputs.flag(name, "broadcast", broadcast),
        inputs.flag(name, "wrap_negative_indices", wrap_negative_indices),
    )
    run = program(
        _put_along_axis, name, resolve(name, mode, implementation, deterministic), *static
    )
    indices = inputs.index(name, "indices", indices)
    return run(x, indices, inputs.values(name, "values", values, x.dtype))


def _scatter(
    name: str,
    x: Any,
    dim: int,
    index: Any,
    src: Any,
    reduce: str | None,
    include_self: bool,
    overwrite: tuple[None, ...],
    options: Options,
) -> Array:
    x, dim = inputs.array(name, "x", x), inputs.static_int(name, "dim", dim)
    run = program(_scatter_elements, name, options, dim, reduce, include_self, overwrite)
    return run(x, inputs.index(name, "index", index), inputs.values(name, "src", src, x.dtype))


@like_x
def _scatter_elements(
    call: Call,
    dim: int,
    reduce: str | None,
    include_self: bool,
    overwrite: tuple[None, ...],
    x: Array,
    index: Array,
    src: Array,
) -> Array:
    axis = rules.axis_of(call.name, "dim", dim, x.shape)
    reduce = call.reduction(reduce, x.dtype, overwrite)
    return _write(call, ("index", "src"), axis, reduce, include_self, False, x, index, src)


def _write(
    call: Call,
    arguments: tuple[str, str],
    axis: int,
    reduce: str,
    include_self: bool,
    wrap: bool,
    x: Array,
    index: Array,
    src: Array,
) -> Array:
    """A scatter under torch's shape rule."""
    if 0 in index.shape:
        return x
    layout = rules.per_element(call.name, arguments[0], x.shape, axis, index.shape, wrap)
    shape = index.shape or (1,)
    if src.ndim:
        rules.fits_within(call.name, arguments[0], index.shape, arguments[1], src.shape)
        src = src if src.shape == shape else lax.slice(src, (0,) * src.ndim, shape)
    else:
        src = with_shape(src, (1,) * len(shape))
    cells = with_shape(x, x.shape or (1,))
    address = call.address(layout, cells.shape, [call.reshaped(index, shape)], arguments[0])
    return with_shape(address.write(cells, src, reduce, include_self), x.shape)


@like_x
def _gather(call: Call, dim: int, x: Array, index: Array) -> Array:
    axis = rules.axis_of(call.name, "dim", dim, x.shape)
    if 0 in index.shape:
        return lax.full(index.shape, 0, x.dtype)
    layout = rules.per_element(call.name, "index", x.shape, axis, index.shape, False)
    cells = with_shape(x, x.shape or (1,))
    address = call.address(layout, cells.shape, [call.reshaped(index, index.shape or (1,))])
    return with_shape(call.read(address, cells), index.shape)


@like_x
def _put_along_axis(
    call: Call,
    dim: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
    wrap: bool,
    x: Array,
    indices: Array,
    values: Array,
) -> Array:
    axis = rules.axis_of(call.name, "axis", dim, x.shape)
    reduce = call.reduction(reduce, x.dtype, ("assign",))
    if not broadcast or 0 in indices.shape:
        arguments = ("indices", "values")
        return _write(call, arguments, axis, reduce, include_self, wrap, x, indices, values)
    cells, address = _broadcast_along(call, axis, wrap, x, indices)
    shape = rules.aligned(call.name, "values", values.shape, address.update_shape(cells))
    return with_shape(
        address.write(cells, with_shape(values, shape), reduce, include_self), x.shape
    )


@like_x
def _take_along_dim(call: Call, dim: int | None, wrap: bool, x: Array, indices: Array) -> Array:
    if dim is None:
        dim, x, indices = 0, x.ravel(), indices.ravel()
    axis = rules.axis_of(call.name, "dim", dim, x.shape)
    cells, address = _broadcast_along(call, axis, wrap, x, indices)
    result = call.read(address, cells)
    return result if indices.ndim else with_shape(result, ())


def _broadcast_along(
    call: Call, axis: int, wrap: bool, x: Array, indices: Array
) -> tuple[Array, Address]:
    """x with at least one axis, and its cells under NumPy's shape rule."""
    layout = rules.along_axis_broadcast(call.name, x.shape, axis, indices.shape, wrap)
    cells, indices = with_shape(x, x.shape or (1,)), call.reshaped(indices, indices.shape or (1,))
    zeros = lax.full(indices.shape, 0, np.int32)
    arrays = [indices if at == axis else zeros for at in layout.indexed_axes]
    return cells, call.address(layout, cells.shape, arrays, "indices")
