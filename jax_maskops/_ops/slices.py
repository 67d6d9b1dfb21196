"""Scatters and gathers with one index for each slice along an axis."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._ops import inputs
from jax_maskops._ops.array_types import like_x
from jax_maskops._ops.call import Address, Call, with_shape
from jax_maskops._ops.options import Implementation, Mode, Options, resolve
from jax_maskops._ops.ordered_ids import Ids, Segments, ids_argument, unpacked
from jax_maskops._ops.program import program
from jax_maskops._shapes import rules


def index_add(
    x: ArrayLike,
    dim: int,
    index: ArrayLike | Segments,
    source: ArrayLike,
    *,
    alpha: ArrayLike = 1,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Adds slices of `source` to the slices of x that `index` names, along `dim`.

    For `dim=0`, `out[index[i]] += alpha * source[i]`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: A vector of integers, or a `Segments`.
        source: It has x's shape, but the index's length along `dim`.
        alpha: A scalar.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If the source cannot be cast to x's dtype under the `same_kind` rule.
        ValueError: If the shapes do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.index_add(jnp.zeros((2, 2), int), 0, jnp.array([1, 1]), jnp.ones((2, 2), int)).tolist()
    [[0, 0], [2, 2]]
    """
    name = inputs.called("index_add", x)
    options = resolve(name, mode, implementation, deterministic)
    return _update(name, x, dim, index, source, "sum", True, (), alpha, options)


def index_reduce(
    x: ArrayLike,
    dim: int,
    index: ArrayLike | Segments,
    source: ArrayLike,
    reduce: str,
    *,
    include_self: bool = True,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Reduces slices of `source` into the slices of x that `index` names, along `dim`.

    For `dim=0`, `out[n]` is the reduction of `x[n]` and every `source[i]` that has `index[i] == n`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: A vector of integers, or a `Segments`.
        source: It has x's shape, but the index's length along `dim`.
        reduce: `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`.
        include_self: Whether x takes part in the cells that get an update. Other cells keep x.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If the source cannot be cast to x's dtype under the `same_kind` rule, or that
            dtype has no such reduction.
        ValueError: If the shapes do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.index_reduce(jnp.zeros(2), 0, jnp.array([1, 1]), jnp.array([3.0, 5.0]), "amax").tolist()
    [0.0, 5.0]
    """
    name = inputs.called("index_reduce", x)
    options = resolve(name, mode, implementation, deterministic)
    include_self = inputs.flag(name, "include_self", include_self)
    return _update(name, x, dim, index, source, reduce, include_self, (), 1, options)


def index_copy(
    x: ArrayLike,
    dim: int,
    index: ArrayLike | Segments,
    source: ArrayLike,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
) -> Array:
    """Copies slices of `source` to the slices of x that `index` names, along `dim`.

    For `dim=0`, `out[index[i]] = source[i]`. Of duplicates the last wins.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: A vector of integers, or a `Segments`.
        source: It has x's shape, but the index's length along `dim`.
        mode, implementation: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If the source cannot be cast to x's dtype under the `same_kind` rule.
        ValueError: If the shapes do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.index_copy(jnp.zeros((2, 2), int), 1, jnp.array([1]), jnp.array([[7], [8]])).tolist()
    [[0, 7], [0, 8]]
    """
    name = inputs.called("index_copy", x)
    options = resolve(name, mode, implementation)
    return _update(name, x, dim, index, source, None, True, (None,), 1, options)


def index_fill(
    x: ArrayLike,
    dim: int,
    index: ArrayLike | Segments,
    value: ArrayLike,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    wrap_negative_indices: bool = True,
) -> Array:
    """Fills the slices of x that `index` names, along `dim`.

    For `dim=0`, `out[index[i]] = value`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        dim: The axis that the index addresses.
        index: A vector of integers, or a `Segments`.
        value: A scalar. It has a gradient.
        mode, implementation: See `options`.
        wrap_negative_indices: Whether a negative index counts from the end, or is out of range.

    Raises:
        IndexError: If `dim` is not an axis of x.
        TypeError: If the value cannot be cast to x's dtype under the `same_kind` rule.
        ValueError: If the shapes do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.index_fill(jnp.zeros((2, 2), int), 0, jnp.array([-1]), 3).tolist()
    [[0, 0], [3, 3]]
    """
    name = inputs.called("index_fill", x)
    x, dim = inputs.array(name, "x", x), inputs.static_int(name, "dim", dim)
    wrap = inputs.flag(name, "wrap_negative_indices", wrap_negative_indices)
    run = program(_index_fill, name, resolve(name, mode, implementation), dim, wrap)
    return run(x, ids_argument(name, "index", index), inputs.values(name, "value", value, x.dtype))


def index_select(
    x: ArrayLike,
    dim: int,
    index: ArrayLike | Segments,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Returns the slices of x that `index` names, along `dim`.

    For `dim=0`, `out[i] = x[index[i]]`.

    Args:
        x: The array to read.
        dim: The axis that the index addresses.
        index: A vector of integers, or a `Segments`.
        mode, implementation, deterministic: See `options`.

    Raises:
        IndexError: If `dim` is not an axis of x.
        ValueError: If the index is not a vector.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range.

    >>> mo.index_select(jnp.array([[1, 2], [3, 4]]), 0, jnp.array([1, 1, 0])).tolist()
    [[3, 4], [3, 4], [1, 2]]
    """
    name = "index_select"
    dim = inputs.static_int(name, "dim", dim)
    run = program(_index_select, name, resolve(name, mode, implementation, deterministic), dim)
    return run(inputs.array(name, "x", x), ids_argument(name, "index", index))


def _update(
    name: str,
    x: Any,
    dim: int,
    index: Any,
    source: Any,
    reduce: str | None,
    include_self: bool,
    overwrite: tuple[None, ...],
    alpha: Any,
    options: Options,
) -> Array:
    x, dim = inputs.array(name, "x", x), inputs.static_int(name, "dim", dim)
    unscaled = type(alpha) in (int, float) and alpha == 1
    alpha = None if unscaled else inputs.values(name, "alpha", alpha, _dtypes.arithmetic(x.dtype))
    run = program(_update_slices, name, options, dim, reduce, include_self, overwrite)
    source = inputs.values(name, "source", source, x.dtype)
    return run(x, ids_argument(name, "index", index), source, alpha)


def _address(call: Call, dim: int, wrap: bool, x: Array, index: Ids) -> tuple[Array, Address]:
    """x with at least one axis, and where its slices are."""
    axis = rules.axis_of(call.name, "dim", dim, x.shape)
    cells = with_shape(x, x.shape or (1,))
    ids, ordering = unpacked(call.name, "index", index, cells.shape[axis])
    layout = rules.per_slice(call.name, x.shape, axis, ids.shape, wrap and ordering is None)
    ids = call.reshaped(ids, tuple(ids.size if at == axis else 1 for at in range(cells.ndim)))
    return cells, call.address(layout, cells.shape, [ids], ordering=ordering)


def _scalar(call: Call, argument: str, value: Array, rank: int) -> Array:
    if value.size != 1:
        raise ValueError(f"{call.name}: {argument} has shape {value.shape}; expected a scalar")
    return with_shape(value, (1,) * rank)


@like_x
def _update_slices(
    call: Call,
    dim: int,
    reduce: str | None,
    include_self: bool,
    overwrite: tuple[None, ...],
    x: Array,
    index: Ids,
    source: Array,
    alpha: Array | None,
) -> Array:
    reduce = call.reduction(reduce, x.dtype, overwrite)
    cells, address = _address(call, dim, False, x, index)
    shape = address.update_shape(cells)
    if (source.shape or (1,)) != shape:
        raise ValueError(
            f"{call.name}: source has shape {source.shape}; expected {shape}, for x of shape "
            f"{x.shape}, dim {dim} and index of shape {index.shape}"
        )
    source = with_shape(source, shape).astype(x.dtype)
    if alpha is not None:
        wide = _dtypes.arithmetic(x.dtype)
        source = source.astype(wide) * _scalar(call, "alpha", alpha, source.ndim).astype(wide)
    if source.dtype != x.dtype:
        return with_shape(_add_wider(address, cells, source), x.shape)
    return with_shape(address.write(cells, source, reduce, include_self), x.shape)


def _add_wider(address: Address, x: Array, source: Array) -> Array:
    """Adds float32 slices to a half-precision x, rounding only the totals."""
    (index,), (axis,) = address.indices, address.gather.layout.indexed_axes
    sharded = jax.typeof(index).sharding.mesh.explicit_axes  # sort refuses a split axis
    surplus = x.size - 16 * source.size
    if sharded or not isinstance(surplus, int) or surplus <= 0:
        return address.write(x.astype(source.dtype), source, "sum").astype(x.dtype)
    # A small update must not cost a pass over x, so equal indices share a slot among its slices.
    with _dtypes.allowing(index.dtype):
        ordered = lax.sort(index, axis)
        slots = jnp.searchsorted(ordered.ravel(), index, method="scan_unrolled")
    by_order, by_slot = (Address(address.gather, address.token, [i]) for i in (ordered, slots))
    totals = by_slot.write(by_order.read(x).astype(source.dtype), source, "sum")
    return address.write(x, by_slot.read(totals), "assign")


@like_x
def _index_fill(call: Call, dim: int, wrap: bool, x: Array, index: Ids, value: Array) -> Array:
    cells, address = _address(call, dim, wrap, x, index)
    filled = address.write(cells, _scalar(call, "value", value, cells.ndim), "assign")
    return with_shape(filled, x.shape)


@like_x
def _index_select(call: Call, dim: int, x: Array, index: Ids) -> Array:
    if not x.ndim and math.prod(index.shape) != 1:
        raise ValueError(
            f"{call.name}: index has shape {index.shape}; expected one element, as x is 0-d"
        )
    cells, address = _address(call, dim, False, x, index)
    selected = call.read(address, cells)
    return selected if x.ndim else with_shape(selected, ())
