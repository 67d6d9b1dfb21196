"""Message passing without an array of messages. Each kernel is bilinear, and transposes to these.

After any batch axes, along which operands broadcast, node arrays are [nodes, heads, width...],
edge arrays [edges, heads] in at least float32, and ids [edges]. The width's axes stay apart, and so
keep their sharding, until a kernel is called.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._lowering import routing
from jax_maskops._lowering.sharding import Axes
from jax_maskops._lowering.site import Site
from jax_maskops._plain.addressing import resolved
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import Batch, Kernel, Result, broadcast, constant, one_token
from jax_maskops._shapes.layout import Layout, Shape, Window


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnEdges(Kernel):
    """The operands are a token, two factors, and the edges' sender and receiver ids."""

    deterministic: bool

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        if not any(batch.mapped[1:]):
            others = (*others[:-1], batch.stretched(others[-1]))
        return self.bind(one_token(token), *others)

    def tangent(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Array | None:
        terms = [
            self(*primals[:at], tangents[at], *primals[at + 1 :])
            for at in (1, 2)
            if tangents[at] is not None
        ]
        return sum(terms[1:], terms[0]) if terms else None

    @property
    def _options(self) -> dict[str, Any]:
        return {"implementation": self.implementation, "deterministic": self.deterministic}

    def _propagate_to(self, nodes: Any, token: Array, *others: Array) -> Array:
        """The cotangent of a node array: just one, along batch axes that share the array."""
        sizes = zip(nodes.shape, _batch(others), strict=False)
        pooled = tuple(axis for axis, (own, size) in enumerate(sizes) if own == 1 and size != 1)
        return Propagate(_inner(nodes, others[-1])[0], pooled, **self._options)(token, *others)

    def _rows(self, nodes: Any, ids: Array, lacking: Sequence[int]) -> Gather:
        """Addresses a node array without some of its batch axes."""
        axes = (axis for axis in range(nodes.ndim) if axis not in lacking)
        targets = tuple(None if axis == ids.ndim - 1 else Window(axis) for axis in axes)
        return Gather(Layout(targets, nodes.ndim), **self._options)

    def _gather(self, token: Array, nodes: Array, ids: Array) -> Array:
        shared = [axis for axis, size in enumerate(nodes.shape[: ids.ndim - 1]) if size == 1]
        table = lax.squeeze(nodes, shared).astype(_dtypes.arithmetic(nodes.dtype))
        return self._rows(nodes, ids, shared).fused()(token, table, _padded(ids, nodes))


def _batch(operands: Sequence[Any]) -> Shape:
    rank = operands[-1].ndim - 1
    return lax.broadcast_shapes(*(operand.shape[:rank] for operand in operands))


def _inner(nodes: Any, ids: Any) -> Shape:
    """A node array's shape after the batch axes."""
    return nodes.shape[ids.ndim - 1 :]


def _padded(array: Array, nodes: Any) -> Array:
    return lax.expand_dims(array, range(array.ndim, nodes.ndim))


def _flat(nodes: Array, ids: Array) -> Array:
    return lax.collapse(nodes, ids.ndim + 1)


def _node_labels(nodes: Any, ids: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """Of the senders, of the receivers, and of their width."""
    width = tuple(("width", axis) for axis in range(ids.ndim + 1, nodes.ndim))
    return ("sender", "head", *width), ("receiver", "head", *width), width


def _labels(ids: Any, *inner: Sequence[str]) -> list[tuple[Any, ...]]:
    return [(*range(ids.ndim - 1), *labels) for labels in inner]


_VALUES, _IDS = ("edge", "head"), ("edge",)


@dataclasses.dataclass(frozen=True)
class Propagate(OnEdges, name="propagate"):
    """(token, senders, weights, ids...) -> each receiver's weighted sum of its senders.

    The result is also summed, to size 1, along the `pooled` batch axes.
    """

    receivers: int
    pooled: tuple[int, ...] = ()

    def results(self, token: Any, senders: Any, *others: Any) -> list[Result]:
        batch = [1 if at in self.pooled else n for at, n in enumerate(_batch([senders, *others]))]
        return [Result((*batch, self.receivers, *_inner(senders, others[-1])[1:]), senders.dtype)]

    def axes(self, *avals: Any) -> Axes:
        senders, receivers, _ = _node_labels(avals[1], avals[-1])
        *operands, result = _labels(avals[-1], senders, _VALUES, _IDS, _IDS, receivers)
        result = tuple("pool" if label in self.pooled else label for label in result)
        summed = frozenset({*_IDS, *self.pooled})
        return Axes([(), *operands], [result], summed=summed, coupled=frozenset({"sender"}))

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        shifted = dataclasses.replace(self, pooled=tuple(axis + 1 for axis in self.pooled))
        return OnEdges.batched(shifted, batch, token, *others)

    def native(
        self, site: Site, token: Array, senders: Array, weights: Array, *ids: Array
    ) -> list[Array]:
        if self.pooled:
            return [self._as_one_graph(token, senders, weights, *ids)]
        operands = token, _flat(senders, ids[0]), site.compact(2, weights), *ids
        flat = self.results(*operands)
        repeats = routing.must_repeat(self, site)
        (total,) = site.call("propagate", *operands, results=flat, deterministic=repeats)
        return [total.reshape(site.results[0].shape)]

    def _as_one_graph(
        self, token: Array, senders: Array, weights: Array, sender_ids: Array, receiver_ids: Array
    ) -> Array:
        """Joins the graphs along the last pooled axis into one that has all their edges."""
        axis, rank = self.pooled[-1], sender_ids.ndim - 1
        graphs = _batch([senders, weights, sender_ids, receiver_ids])[axis]
        copies, nodes = senders.shape[axis], senders.shape[rank]

        def joined(array: Array, size: int) -> Array:
            full = broadcast(array, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
            merged = lax.collapse(jnp.moveaxis(full, axis, rank - 1), rank - 1, rank + 1)
            return jnp.expand_dims(merged, axis)

        dtype = max(sender_ids.dtype, _dtypes.counter(copies * nodes))
        along = [copies if at == axis else 1 for at in range(rank + 1)]
        renumbered = sender_ids + nodes * lax.broadcasted_iota(dtype, along, axis)
        sender_ids = jnp.where(_names_node(sender_ids, senders), renumbered, -1)
        edges = [weights, sender_ids, receiver_ids.astype(dtype)]
        rest = dataclasses.replace(self, pooled=self.pooled[:-1])
        return rest(token, joined(senders, copies), *(joined(array, graphs) for array in edges))

    def plain(
        self,
        site: Site,
        token: Array,
        senders: Array,
        weights: Array,
        sender_ids: Array,
        receiver_ids: Array,
    ) -> list[Array]:
        shape = site.results[0].shape
        messages = _padded(weights, senders) * self._gather(token, senders, sender_ids)
        messages = jnp.where(_padded(_names_node(sender_ids, senders), senders), messages, 0)
        batch = _batch([messages, receiver_ids])
        ids = jnp.broadcast_to(receiver_ids, (*batch, receiver_ids.shape[-1]))
        zeros = lax.squeeze(constant(0, shape, messages.dtype), self.pooled)
        add = self._rows(senders, ids, self.pooled).scatter("sum")
        total = add(token, zeros, messages, _padded(ids, senders))
        return [lax.expand_dims(total, self.pooled).astype(senders.dtype)]

    def summed(
        self, mesh_axes: tuple[str, ...], token: Array, senders: Array, *others: Array
    ) -> list[Array]:
        own = self(token, senders.astype(_dtypes.arithmetic(senders.dtype)), *others)
        return [lax.psum(own, mesh_axes).astype(senders.dtype)]

    def transpose(
        self,
        cotangent: Array,
        wanted: list[bool],
        token: Any,
        senders: Any,
        weights: Any,
        *ids: Any,
    ) -> dict[int, Array]:
        if wanted[1]:
            return {1: self._propagate_to(senders, token, cotangent, weights, *ids[::-1])}
        return {2: EdgeDot(**self._options)(token, senders, cotangent, *ids)}


@dataclasses.dataclass(frozen=True)
class EdgeDot(OnEdges, name="edge_dot"):
    """(token, senders, receivers, ids...) -> the dot product of each edge's two rows."""

    def results(self, token: Any, senders: Any, *others: Any) -> list[Result]:
        shape = (*_batch([senders, *others]), others[-1].shape[-1], _inner(senders, others[-1])[1])
        return [Result(shape, _dtypes.arithmetic(senders.dtype))]

    def axes(self, *avals: Any) -> Axes:
        senders, receivers, width = _node_labels(avals[1], avals[-1])
        *operands, result = _labels(avals[-1], senders, receivers, _IDS, _IDS, _VALUES)
        nodes = frozenset({"sender", "receiver"})
        return Axes([(), *operands], [result], summed=frozenset(width), coupled=nodes)

    def native(self, site: Site, token: Array, *others: Array) -> list[Array]:
        nodes, ids = others[:2], others[2:]
        return site.call("edge_dot", token, *map(_flat, nodes, ids), *ids)

    def plain(self, site: Site, token: Array, *others: Array) -> list[Array]:
        ends = list(zip(others[:2], others[2:], strict=True))
        left, right = (self._gather(token, *end) for end in ends)
        kept = jnp.logical_and(*(_names_node(ids, nodes) for nodes, ids in ends))
        dots = jnp.sum(left * right, range(kept.ndim + 1, left.ndim))
        return [jnp.where(kept[..., None], dots, 0)]

    def summed(self, mesh_axes: tuple[str, ...], *operands: Array) -> list[Array]:
        return [lax.psum(self(*operands), mesh_axes)]

    def transpose(
        self, cotangent: Array, wanted: list[bool], token: Any, left: Any, right: Any, *ids: Any
    ) -> dict[int, Array]:
        if wanted[1]:
            return {1: self._propagate_to(left, token, right, cotangent, *ids[::-1])}
        return {2: self._propagate_to(right, token, left, cotangent, *ids)}


def _names_node(ids: Array, nodes: Array) -> Array:
    return resolved(ids, _inner(nodes, ids)[0], False)[1]
