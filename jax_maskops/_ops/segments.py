"""Reductions over segments of an axis, in the argument order of jax.ops."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._gradients import softmax
from jax_maskops._ops import inputs
from jax_maskops._ops.call import Address, Call, with_shape
from jax_maskops._ops.options import Implementation, Mode, Options, resolve
from jax_maskops._ops.ordered_ids import Ids, Segments, ids_argument, segment_count, unpacked
from jax_maskops._ops.program import program
from jax_maskops._plain.addressing import coordinates, positions
from jax_maskops._plain.scatter import ties_with
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import broadcast, constant, sharded_like
from jax_maskops._shapes import rules
from jax_maskops._shapes.layout import Layout, Shape, Window


def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
    *,
    axis: int = 0,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Sums the rows of `data` that share a segment id.

    `out[n]` is the sum of `data[segment_ids == n]`, or 0 if there are none.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        indices_are_sorted, unique_indices, bucket_size: JAX's hints, which change nothing.
        out_sharding: How to shard the result.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_sum(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [4.0, 0.0, 5.0]
    """
    name = "segment_sum"
    options = resolve(name, mode, implementation, deterministic)
    inputs.hints(name, indices_are_sorted, unique_indices)
    result = _run(_reduce, "sum", name, data, segment_ids, num_segments, axis, options)
    return inputs.sharded(result, out_sharding)


def segment_mean(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The mean of each segment.

    `out[n]` is the mean of `data[segment_ids == n]`, or 0 if there are none. An integer mean is
    floored.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_mean(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [2.0, 0.0, 5.0]
    """
    name = "segment_mean"
    options = resolve(name, mode, implementation, deterministic)
    return _run(_reduce, "mean", name, data, segment_ids, num_segments, axis, options)


def segment_var(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    ddof: int = 0,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The variance of each segment.

    For its n rows, that is `sum((data - mean) ** 2) / (n - ddof)`. A segment that has no spread, or
    at most `ddof` rows, gives 0 and a zero gradient.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        ddof: What is taken from the number of rows in the divisor.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If the data is not a real float, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_var(jnp.array([1.0, 5.0, 7.0]), jnp.array([0, 0, 2]), 3).tolist()
    [4.0, 0.0, 0.0]
    """
    name = "segment_var"
    options = resolve(name, mode, implementation, deterministic)
    variant = inputs.static_size(name, "ddof", ddof), False
    return _run(_spread, variant, name, data, segment_ids, num_segments, axis, options)


def segment_std(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    ddof: int = 0,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The standard deviation of each segment.

    That is the square root of `segment_var`. Where it is 0 the gradient is 0, not infinite.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        ddof: What is taken from the number of rows in the divisor.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If the data is not a real float, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_std(jnp.array([1.0, 5.0, 7.0]), jnp.array([0, 0, 2]), 3).tolist()
    [2.0, 0.0, 0.0]
    """
    name = "segment_std"
    options = resolve(name, mode, implementation, deterministic)
    variant = inputs.static_size(name, "ddof", ddof), True
    return _run(_spread, variant, name, data, segment_ids, num_segments, axis, options)


def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
    *,
    axis: int = 0,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The product of each segment.

    `out[n]` is the product of `data[segment_ids == n]`, or 1 if there are none.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        indices_are_sorted, unique_indices, bucket_size: JAX's hints, which change nothing.
        out_sharding: How to shard the result.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_prod(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [3.0, 1.0, 5.0]
    """
    name = "segment_prod"
    options = resolve(name, mode, implementation, deterministic)
    inputs.hints(name, indices_are_sorted, unique_indices)
    result = _run(_reduce, "prod", name, data, segment_ids, num_segments, axis, options)
    return inputs.sharded(result, out_sharding)


def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
    *,
    axis: int = 0,
    fill_value: ArrayLike | None = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The maximum of each segment.

    `out[n]` is the maximum of `data[segment_ids == n]`. NaN propagates, and ties share the
    gradient.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        indices_are_sorted, unique_indices, bucket_size: JAX's hints, which change nothing.
        out_sharding: How to shard the result.
        axis: The first axis that the ids label.
        fill_value: What an empty segment gives: by default -inf, or the lowest integer.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_max(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [3.0, -inf, 5.0]
    """
    name = "segment_max"
    options = resolve(name, mode, implementation, deterministic)
    inputs.hints(name, indices_are_sorted, unique_indices)
    result = _run(_reduce, "amax", name, data, segment_ids, num_segments, axis, options, fill_value)
    return inputs.sharded(result, out_sharding)


def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: Any = None,
    *,
    axis: int = 0,
    fill_value: ArrayLike | None = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The minimum of each segment.

    `out[n]` is the minimum of `data[segment_ids == n]`. NaN propagates, and ties share the
    gradient.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        indices_are_sorted, unique_indices, bucket_size: JAX's hints, which change nothing.
        out_sharding: How to shard the result.
        axis: The first axis that the ids label.
        fill_value: What an empty segment gives: by default inf, or the highest integer.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_min(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [1.0, inf, 5.0]
    """
    name = "segment_min"
    options = resolve(name, mode, implementation, deterministic)
    inputs.hints(name, indices_are_sorted, unique_indices)
    result = _run(_reduce, "amin", name, data, segment_ids, num_segments, axis, options, fill_value)
    return inputs.sharded(result, out_sharding)


def segment_argmax(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The position of each segment's maximum.

    `out[n]` is the first i that has `segment_ids[i] == n` and holds the maximum or a NaN, or -1 if
    the segment is empty.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_argmax(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [1, -1, 2]
    """
    name = "segment_argmax"
    options = resolve(name, mode, implementation, deterministic)
    return _run(_locate, "amax", name, data, segment_ids, num_segments, axis, options)


def segment_argmin(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The position of each segment's minimum.

    `out[n]` is the first i that has `segment_ids[i] == n` and holds the minimum or a NaN, or -1 if
    the segment is empty.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If data's dtype has no such reduction, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_argmin(jnp.array([1.0, 3.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [0, -1, 2]
    """
    name = "segment_argmin"
    options = resolve(name, mode, implementation, deterministic)
    return _run(_locate, "amin", name, data, segment_ids, num_segments, axis, options)


def segment_logsumexp(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The logarithm of the sum of the exponentials of each segment, without overflow.

    `out[n] = log(sum(exp(data[segment_ids == n])))`, or -inf if the segment is empty.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If the data is not a real float, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_logsumexp(jnp.array([0.0, -jnp.inf, 1e4]), jnp.array([0, 0, 2]), 3).tolist()
    [0.0, -inf, 10000.0]
    """
    name = "segment_logsumexp"
    options = resolve(name, mode, implementation, deterministic)
    return _run(
        _exponential, softmax.logsumexp, name, data, segment_ids, num_segments, axis, options
    )


def segment_softmax(
    data: ArrayLike,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """The softmax of each row within its segment, in the shape of `data`.

    `out[i] = exp(data[i]) / sum(exp(data[segment_ids == segment_ids[i]]))`. Dropped rows, and
    segments that are all -inf, give 0 and a zero gradient.

    Args:
        data: The rows, which lie along `axis`.
        segment_ids: One id for each row in any order, or for each point of several axes, or a
            `Segments`. Under `mode="drop"` a row whose id is out of range, such as -1, is padding.
        num_segments: How many there are. It may be left out if the ids are concrete or a
            `Segments`.
        axis: The first axis that the ids label.
        mode, implementation, deterministic: See `options`.

    Raises:
        TypeError: If the data is not a real float, or `num_segments` is needed.
        ValueError: If the ids do not fit the data.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> mo.segment_softmax(jnp.array([1.0, 1.0, 5.0]), jnp.array([0, 0, 2]), 3).tolist()
    [0.5, 0.5, 1.0]
    """
    name = "segment_softmax"
    options = resolve(name, mode, implementation, deterministic)
    return _run(_exponential, softmax.softmax, name, data, segment_ids, num_segments, axis, options)


def _run(
    body: Any,
    variant: Any,
    name: str,
    data: Any,
    segment_ids: Any,
    num_segments: int | None,
    axis: int,
    options: Options,
    fill_value: Any = None,
) -> Array:
    data, ids = inputs.array(name, "data", data), ids_argument(name, "segment_ids", segment_ids)
    count, axis = segment_count(name, ids, num_segments), inputs.static_int(name, "axis", axis)
    run = program(body, name, options, variant, count, axis)
    if fill_value is None:
        return run(data, ids)
    return run(data, ids, inputs.values(name, "fill_value", fill_value, data.dtype))


def _address(call: Call, count: int, axis: int, data: Array, given: Ids) -> tuple[Shape, Address]:
    """The shape of one value for each segment, and where the rows go in it."""
    ids, ordering = unpacked(call.name, "segment_ids", given, count)
    axis = rules.axis_of(call.name, "axis", axis, data.shape, "data")
    layout = rules.segments(call.name, data.shape, ids.shape, axis)
    row = data.shape[axis + ids.ndim :]
    shape = (*data.shape[:axis], count, *row)
    ids = call.reshaped(ids, (1,) * axis + ids.shape + (1,) * len(row))
    return shape, call.address(layout, shape, [ids], "segment_ids", ordering=ordering)


def _reduce(
    call: Call, reduce: str, count: int, axis: int, data: Array, ids: Ids, fill: Array | None = None
) -> Array:
    call.reduction(reduce, data.dtype)
    shape, address = _address(call, count, axis, data, ids)
    if fill is None:
        return _reduced(address, reduce, shape, data)
    fill = with_shape(fill, rules.aligned(call.name, "fill_value", fill.shape, shape))
    layout = address.gather.layout
    row = lax.expand_dims(data.sum(layout.scattered_axes), layout.indexed_axes)
    empty = broadcast(fill.astype(data.dtype), shape, like=row)  # only its sharding is used
    return address.write(empty, data, reduce, include_self=False)


def _reduced(address: Address, reduce: str, shape: Shape, data: Array) -> Array:
    empty = constant(_dtypes.identity(reduce, data.dtype), shape, data.dtype)
    # An infinite start would tie with infinite data, and take a share of the gradient.
    return address.write(empty, data, reduce, reduce in ("sum", "prod"), reduce != "mean")


def _widened(call: Call, data: Array) -> Array:
    if _dtypes.kind(data.dtype) != "f" or _dtypes.is_float8(data.dtype):
        raise TypeError(f"{call.name}: data has dtype {data.dtype}; expected a real float")
    return data.astype(_dtypes.arithmetic(data.dtype))


def _members(address: Address, shape: Shape, data: Array) -> Array:
    """One row of each segment that has any: its last, which takes a pass over the ids alone."""
    layout, shapes = address.gather.layout, [address.indices[0].shape]
    if shapes == [data.shape]:  # the largest of single elements is as quick, and needs no look-up
        return _reduced(address, "amax", shape, data)
    order = positions(layout, shapes)
    none = constant(0, layout.per_row(shape, shapes), order.dtype)
    last = address.gather.scatter("amax")(address.token, none, order, *address.indices)
    followed = {window.axis: Window(axis) for axis, window in layout.windows.items()}
    back = Layout(tuple(map(followed.get, range(layout.rank))), len(shape))
    places = coordinates(last, [data.shape[axis] for axis in layout.scattered_axes])
    return Gather(back, **address.gather.options)(address.token, data, *places)


def _spread(
    call: Call, variant: tuple[int, bool], count: int, axis: int, data: Array, ids: Ids
) -> Array:
    (ddof, takes_root), rows = variant, _widened(call, data)
    shape, address = _address(call, count, axis, data, ids)
    fused = dataclasses.replace(address, gather=address.gather.prefer_xla())
    zero = np.zeros((), rows.dtype)

    def for_each_row(values: Array) -> Array:
        return sharded_like(fused.read(values), jax.typeof(rows))

    # Equal rows less one of them are exactly 0, which less their rounded mean they may not be.
    rows -= for_each_row(_members(address, shape, lax.stop_gradient(rows)))
    if not address.gather.checked:  # padding may hold anything, and must not reach a gradient
        rows = jnp.where(for_each_row(constant(True, shape, np.bool_)), rows, zero)
    counts = address.gather.counts(address.token, shape, address.indices)
    totals = _reduced(address, "sum", shape, rows)
    counts = sharded_like(broadcast(counts, shape), jax.typeof(totals)).astype(rows.dtype)
    rows -= for_each_row(totals / jnp.maximum(counts, zero + 1))
    squares, divisors = _reduced(address, "sum", shape, rows * rows), counts - ddof
    has_spread = (divisors > 0) & (squares != 0 if takes_root else True)
    variance = jnp.where(has_spread, squares, zero + 1) / jnp.maximum(divisors, zero + 1)
    spread = jnp.sqrt(variance) if takes_root else variance
    # XLA would repeat these steps for each row that reads the result.
    return lax.optimization_barrier(jnp.where(has_spread, spread, zero).astype(data.dtype))


def _locate(call: Call, reduce: str, count: int, axis: int, data: Array, ids: Ids) -> Array:
    call.reduction(reduce, data.dtype)
    data = lax.stop_gradient(data)
    shape, address = _address(call, count, axis, data, ids)
    start = constant(_dtypes.identity(reduce, data.dtype), shape, data.dtype)
    best = address.write(start, data, reduce)
    # XLA fuses the comparison into its own gather and scatter, and builds no array for it.
    fused = address.gather.prefer_xla()
    address = dataclasses.replace(address, gather=fused)
    rows = positions(fused.layout, [address.indices[0].shape])
    none = np.asarray(np.iinfo(rows.dtype).max, rows.dtype)
    candidates = jnp.where(
        ties_with(data, sharded_like(address.read(best), jax.typeof(data))), rows, none
    )
    first = address.write(constant(none, shape, rows.dtype), candidates, "amin")
    return jnp.where(first == none, np.asarray(-1, rows.dtype), first)


def _exponential(call: Call, kind: Any, count: int, axis: int, data: Array, ids: Ids) -> Array:
    wide = _widened(call, data)
    _, address = _address(call, count, axis, data, ids)
    kernel = kind(address.gather, (count,))
    return kernel(address.token, wide, *address.indices).astype(data.dtype)
