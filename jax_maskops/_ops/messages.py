"""Fused message passing."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._gradients.messages import reduce_messages
from jax_maskops._lowering import sharding
from jax_maskops._ops import inputs
from jax_maskops._ops.call import Call, index_range, with_shape
from jax_maskops._ops.options import Implementation, Mode, Options, resolve
from jax_maskops._ops.ordered_ids import Ids, Segments, ids_argument, segment_count, unpacked
from jax_maskops._ops.program import program
from jax_maskops._plain.addressing import resolved
from jax_maskops._primitives.graph import EdgeDot, Edges, Propagate, PropagateReduce, edge_counts
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import KernelOptions, broadcast, constant, sharded_like
from jax_maskops._primitives.ordering import no_ordering
from jax_maskops._shapes import rules
from jax_maskops._shapes.layout import Layout, Shape, Window

_BATCH_ELEMENTS = 1 << 18  # messages that stay in cache


def gather_segment_reduce(
    data: ArrayLike,
    source_ids: ArrayLike | Segments,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    reduce: str = "sum",
    *,
    weights: ArrayLike | None = None,
    fill_value: ArrayLike | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """Reduces the messages `weights * data[source_ids]` by segment, without an array of them.

    `out[i]` is the reduction of `weights[e] * data[source_ids[e]]` over the edges e that have
    `segment_ids[e] == i`. Derivatives build no messages either. Ties share an extremum's gradient.

    Args:
        data: A row of any shape for each node.
        source_ids: The node that each edge reads. As a `Segments`, it speeds up the gradient.
        segment_ids: The segment that each edge goes to. The two arrays of ids broadcast together,
            so `[bags, length]` beside `[bags, 1]` is an embedding bag.
        num_segments: The length of the result. It may be left out if `segment_ids` is concrete or
            a `Segments`.
        reduce: `"sum"`, `"mean"`, `"amax"` or `"amin"`. A mean divides by the number of edges.
        weights: They broadcast against the messages, aligned on the first axis. For data
            `[nodes, heads, width]` they may be `[edges]`, `[edges, heads]`, `[edges, 1, width]` or
            `[edges, heads, width]`.
        fill_value: What an empty segment gives. By default as in `segment_sum` and the others.
        mode: With `"drop"`, an edge that has either id out of range is padding.
        implementation, deterministic: See `options`.

    Raises:
        ValueError: If the shapes or a `Segments` do not fit, or `reduce` is none of the four.
        TypeError: If data's dtype has no such reduction.

    >>> data, senders, receivers = jnp.array([1.0, 10.0]), jnp.array([0, 1]), jnp.array([1, 1])
    >>> mo.gather_segment_reduce(data, senders, receivers, 2, "amax", fill_value=0).tolist()
    [0.0, 10.0]
    """
    name = "gather_segment_reduce"
    options = resolve(name, mode, implementation, deterministic)
    ids = source_ids, segment_ids
    return _run(name, data, *ids, num_segments, reduce, weights, fill_value, options)


def gather_segment_sum(
    data: ArrayLike,
    source_ids: ArrayLike | Segments,
    segment_ids: ArrayLike | Segments,
    num_segments: int | None = None,
    *,
    weights: ArrayLike | None = None,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """`segment_sum(weights * data[source_ids], segment_ids)` without the array of messages.

    It is `gather_segment_reduce` with `reduce="sum"`.

    Args:
        data: A row of any shape for each node.
        source_ids: The node that each edge reads.
        segment_ids: The segment that each edge goes to. The two arrays of ids broadcast together,
            and either may be a `Segments`.
        num_segments: How many there are. It may be left out if `segment_ids` is concrete or a
            `Segments`.
        weights: They broadcast against the messages, aligned on the first axis.
        mode, implementation, deterministic: See `options`.

    Raises:
        ValueError: If the shapes or a `Segments` do not fit.
        JaxRuntimeError: Under `mode="raise"`, if an id is out of range.

    >>> data, senders, receivers = jnp.array([[1.0], [10.0]]), jnp.array([0, 1]), jnp.array([1, 1])
    >>> mo.gather_segment_sum(data, senders, receivers, 2, weights=jnp.array([2.0, 3.0])).tolist()
    [[0.0], [32.0]]
    """
    name = "gather_segment_sum"
    options = resolve(name, mode, implementation, deterministic)
    return _run(name, data, source_ids, segment_ids, num_segments, "sum", weights, None, options)


def edge_dot(
    a: ArrayLike,
    a_ids: ArrayLike | Segments,
    b: ArrayLike,
    b_ids: ArrayLike | Segments,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> Array:
    """`(a[a_ids] * b[b_ids]).sum(-1)` without the two arrays of rows, forward or backward.

    Args:
        a: `[nodes, ..., width]`. Its dtype is the result's.
        a_ids: The row of `a` that each edge reads.
        b: `[nodes, ..., width]`, with its own number of nodes. Its other axes broadcast with a's.
        b_ids: The row of `b` that each edge reads. The two arrays of ids broadcast together.
        mode: With `"drop"`, an edge that has either id out of range gives 0.
        implementation, deterministic: See `options`.

    Raises:
        ValueError: If the shapes or a `Segments` do not fit.
        TypeError: If `b` cannot be cast to a's dtype under the `same_kind` rule.

    >>> rows = jnp.array([[1.0, 2.0], [3.0, 4.0]])
    >>> mo.edge_dot(rows, jnp.array([0, 0]), rows, jnp.array([0, 1])).tolist()
    [5.0, 11.0]
    """
    name = "edge_dot"
    a = inputs.array(name, "a", a)
    run = program(_edge_dot, name, resolve(name, mode, implementation, deterministic))
    b = inputs.array(name, "b", b)
    if b.dtype != a.dtype:
        b = inputs.values(name, "b", b, _dtypes.arithmetic(a.dtype))
    return run(a, ids_argument(name, "a_ids", a_ids), b, ids_argument(name, "b_ids", b_ids))


def _run(
    name: str,
    data: Any,
    source_ids: Any,
    segment_ids: Any,
    num_segments: int | None,
    reduce: str,
    weights: Any,
    fill: Any,
    options: Options,
) -> Array:
    data = inputs.array(name, "data", data)
    if weights is not None:
        weights = inputs.values(name, "weights", weights, _dtypes.arithmetic(data.dtype))
    if fill is not None:
        fill = inputs.values(name, "fill_value", fill, data.dtype)
    senders = ids_argument(name, "source_ids", source_ids)
    receivers = ids_argument(name, "segment_ids", segment_ids)
    run = program(_reduce, name, options, reduce, segment_count(name, receivers, num_segments))
    return run(data, senders, receivers, weights, fill)


class _Graph(NamedTuple):
    """Checked edges, as one list."""

    token: Array
    edges: Edges
    shape: Shape  # of the ids, broadcast together
    options: KernelOptions


def _graph(call: Call, *ends: tuple[str, Ids, int]) -> _Graph:
    """Each end is an argument's name, its value, and the size of the axis that it indexes."""
    names, _, sizes = zip(*ends, strict=True)
    ids, orderings = zip(*(unpacked(call.name, *end) for end in ends), strict=True)
    shape = rules.edges(call.name, names, [own.shape for own in ids])
    raw = [at for at, ordering in enumerate(orderings) if ordering is None]
    token, inside = call.within(
        [call.reshaped(ids[at], (1,) * (len(shape) - ids[at].ndim) + ids[at].shape) for at in raw],
        [index_range(names[at], 0, sizes[at]) for at in raw],
    )
    ids = tuple(inside[raw.index(at)] if at in raw else own for at, own in enumerate(ids))
    options = call.kernel_options
    options["checked"] &= len(raw) == len(ends)  # a Segments may hold padding
    kept = [
        no_ordering() if ordering is None or own.shape != shape else ordering
        for own, ordering in zip(ids, orderings, strict=True)
    ]
    wide = any(own.dtype.itemsize == 8 for own in ids)
    dtype = max(np.dtype(np.int64 if wide else np.int32), *map(_dtypes.counter, sizes))
    # An unsigned id that turns negative was out of range, and stays so.
    with _dtypes.allowing(dtype):
        aligned = (with_shape(own, (1,) * (len(shape) - own.ndim) + own.shape) for own in ids)
        listed = [_listed(own.astype(dtype), shape) for own in aligned]
    return _Graph(token, Edges((), kept, listed), shape, options)


def _listed(array: Array, edges: Shape) -> Array:
    """An array whose first axes broadcast to `edges`, with one axis in their place."""
    rest = array.shape[len(edges) :]
    array = broadcast(array, (*edges, *rest))
    if len(edges) == 1:
        return array
    return _reshaped(array, len(edges), (math.prod(edges),))


def _reshaped(array: Array, rank: int, leading: Shape) -> Array:
    """With other axes in place of its first `rank`. Only the very first stays split on a mesh."""
    shape, aval = (*leading, *array.shape[rank:]), jax.typeof(array)
    if not (mesh := sharding.explicit_mesh([aval])):
        return array.reshape(shape)
    spec = tuple(aval.sharding.spec)
    first = spec[0] if rank and leading and sharding.divides(mesh, spec[0], leading[0]) else None
    entries = (first, *[None] * len(leading))[: len(leading)]
    where = jax.NamedSharding(mesh, jax.P(*entries, *spec[rank:]))
    return lax.reshape(array, shape, out_sharding=where)


def _reduce(
    call: Call,
    reduce: str,
    count: int,
    data: Array,
    senders: Ids,
    receivers: Ids,
    weights: Array | None,
    fill: Array | None,
) -> Array:
    reduce = call.reduction(reduce, data.dtype, without="prod")
    if not data.ndim:
        raise ValueError(f"{call.name}: data has shape (); expected an axis of nodes")
    graph = _graph(call, ("source_ids", senders, data.shape[0]), ("segment_ids", receivers, count))
    shape, edges = (count, *data.shape[1:]), graph.shape or (1,)
    if weights is None:
        weights = constant(1, (), _dtypes.arithmetic(data.dtype))
    aligned = rules.message_weights(call.name, weights.shape, (*edges, *data.shape[1:]))
    weights = _listed(with_shape(weights.astype(_dtypes.arithmetic(data.dtype)), aligned), edges)
    if fill is not None:
        fill = with_shape(fill, rules.aligned(call.name, "fill_value", fill.shape, shape))
        fill = fill.astype(data.dtype)
    if _dtypes.kind(data.dtype) not in "fc":
        return _reduce_integers(graph, reduce, count, data, weights, fill)

    # The axes that have weights of their own are the heads, and come first.
    heads = [axis for axis in range(1, data.ndim) if weights.shape[axis] != 1]
    width = [axis for axis in range(1, data.ndim) if axis not in heads]
    order = [0, *heads, *width]
    fill = None if fill is None else fill.transpose(order)
    weights = lax.squeeze(weights, width)
    reduced = _reduce_floats(graph, reduce, count, data.transpose(order), weights, fill)
    return reduced.transpose(np.argsort(order))


def _reduce_floats(
    graph: _Graph, reduce: str, count: int, data: Array, weights: Array, fill: Array | None
) -> Array:
    token, edges, head_rank = graph.token, graph.edges, weights.ndim - 1
    if reduce == "sum":
        add = Propagate(count, head_rank=head_rank, **graph.options)
        total = add(token, data, weights, *edges.operands)
        if fill is None:
            return total
        return _filled(total, edge_counts(add, count, token, lax.stop_gradient(data), edges), fill)
    kernel = PropagateReduce(count, reduce, head_rank=head_rank, **graph.options)
    if fill is None:
        fill = constant(_dtypes.identity(reduce, data.dtype), (1,) * data.ndim, data.dtype)
        kernel = dataclasses.replace(kernel, neutral_fill=reduce != "mean")
    # Messages are compared before they are rounded, so a gradient needs the extremum unrounded.
    dtype = data.dtype if reduce == "mean" else weights.dtype
    operands = data.astype(dtype), weights, fill.astype(dtype), *edges.operands
    return reduce_messages(kernel, token, *operands).astype(data.dtype)


def _filled(reduced: Array, counts: Array, fill: Array) -> Array:
    like = jax.typeof(reduced)
    is_empty, fill = (sharded_like(broadcast(own, like.shape), like) for own in (counts == 0, fill))
    return jnp.where(is_empty, fill, reduced)


def _row_gather(graph: _Graph, rank: int) -> Gather:
    return Gather(Layout((None, *map(Window, range(1, rank))), rank), **graph.options)


def _as_rows(vectors: Sequence[Array], rank: int) -> list[Array]:
    return [lax.expand_dims(vector, range(1, rank)) for vector in vectors]


def _reduce_integers(
    graph: _Graph, reduce: str, count: int, data: Array, weights: Array, fill: Array | None
) -> Array:
    """Integers and bools have no fused kernel, so their messages are built a batch at a time."""
    token, gather = graph.token, _row_gather(graph, data.ndim)
    senders, receivers = _as_rows(graph.edges.ids, data.ndim)
    receivers = sharded_like(receivers, jax.typeof(senders))
    with _dtypes.allowing(senders.dtype):
        has_sender = resolved(senders, data.shape[0], False)[1]
        receivers = jnp.where(has_sender, receivers, receivers.dtype.type(-1))
    scatter = gather.scatter(reduce, include_self=reduce != "mean")

    def send(total: Array, senders: Array, receivers: Array, weights: Array) -> Array:
        rows = gather.prefer_xla()(token, data, senders)
        messages = rows * sharded_like(broadcast(weights, rows.shape), jax.typeof(rows))
        return scatter(token, total, messages, receivers)

    shape = (count, *data.shape[1:])
    start = constant(_dtypes.identity(reduce, data.dtype), shape, data.dtype)
    per_edge, edges, row = (senders, receivers, weights), senders.shape[0], math.prod(shape[1:])
    split = any(jax.typeof(array).sharding.spec[0] for array in per_edge)  # and cannot be sliced
    is_small = not isinstance(edges * row, int) or edges * row <= max(_BATCH_ELEMENTS, row)
    if split or is_small or reduce == "mean":  # floored means cannot be combined
        total = send(start, *per_edge)
    else:
        batch = max(_BATCH_ELEMENTS // row, 1)
        first = edges % batch or batch

        def send_batch(number: Array, total: Array) -> Array:
            begin = first + number * batch
            return send(total, *(lax.dynamic_slice_in_dim(a, begin, batch) for a in per_edge))

        total = send(start, *(array[:first] for array in per_edge))
        total = lax.fori_loop(0, (edges - first) // batch, send_batch, total)
    return total if fill is None else _filled(total, gather.counts(token, shape, [receivers]), fill)


def _edge_dot(call: Call, a: Array, a_ids: Ids, b: Array, b_ids: Ids) -> Array:
    call.reduction("sum", a.dtype)
    row = rules.dotted_rows(call.name, a.shape, b.shape)
    graph = _graph(call, ("a_ids", a_ids, a.shape[0]), ("b_ids", b_ids, b.shape[0]))
    dtype = a.dtype if a.dtype == b.dtype else _dtypes.arithmetic(a.dtype)
    tables = [broadcast(own.astype(dtype), (own.shape[0], *row)) for own in (a, b)]
    if _dtypes.kind(dtype) in "fc":
        dot = EdgeDot(head_rank=a.ndim - 2, **graph.options)
        dots = dot(graph.token, *tables, *graph.edges.operands)
    else:
        read = _row_gather(graph, a.ndim).prefer_xla()
        ends = zip(tables, _as_rows(graph.edges.ids, a.ndim), strict=True)
        left, right = (read(graph.token, *end) for end in ends)
        dots = jnp.sum(left * sharded_like(right, jax.typeof(left)), -1, dtype)
    return _reshaped(dots.astype(a.dtype), 1, graph.shape)
