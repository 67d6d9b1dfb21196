"""Message passing without an array of messages.

The sum and the dot product are bilinear and transpose to each other. So do their forms that keep
only the messages which tie with an extremum, and those are the derivatives of amax and amin.

After any batch axes, along which operands broadcast, node arrays are [nodes, heads..., width...],
edge arrays [edges, heads...] in at least float32, and ids [edges]. The axes of a node stay apart,
and so keep their sharding, until a kernel is called.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.sharding import Aval, Axes, Labels
from jax_maskops._lowering.site import Site, Typed
from jax_maskops._plain.addressing import resolved
from jax_maskops._plain.scatter import ties_with
from jax_maskops._primitives.check import UNCHECKED
from jax_maskops._primitives.divided import on_each_shard
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import (
    Batch,
    ByName,
    Result,
    broadcast,
    constant,
    one_token,
)
from jax_maskops._primitives.ordering import ORDERING, is_ordering_of, no_ordering
from jax_maskops._primitives.routing import cpu_forms, cuda, meshes
from jax_maskops._primitives.self_checking import SelfChecking
from jax_maskops._shapes.layout import Layout, Shape, Window


class Edges(NamedTuple):
    """The last operands of every kernel here. Each pair is the senders', then the receivers'."""

    ties: Sequence[Any]  # none, or a node array, the weights and a node array; see OnEdges
    orderings: Sequence[Any]
    ids: Sequence[Any]

    @classmethod
    def of(cls, operands: Sequence[Any]) -> Self:
        return cls(operands[:-4], operands[-4:-2], operands[-2:])

    @property
    def operands(self) -> tuple[Any, ...]:
        return (*self.ties, *self.orderings, *self.ids)

    def reversed(self) -> "Edges":
        return Edges(*(part[::-1] for part in self))

    def unordered(self) -> "Edges":
        return self._replace(orderings=[no_ordering(self.ids[0].ndim)] * 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnEdges(SelfChecking):
    """The operands are a token, two factors, and the Edges.

    With ties, one of their node arrays is the result of an extremum and the other its data. Only
    the elements where weight * data ties with that result take part.
    """

    head_rank: int
    best_at_senders: bool = False  # which of the ties' node arrays is the extremum

    keeps_token = True

    def _bounds(self, site: Site, receivers: Typed) -> list[Bounds] | None:
        """`checked_bounds` for edges that have no ties and no ordering."""
        senders, edges = site.operands[1], Edges.of(site.operands[3:])
        if edges.ties or any(ordering.size for ordering in edges.orderings):
            return None
        return [(0, _inner(nodes, edges.ids[0])[0] - 1) for nodes in (senders, receivers)]

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        if batch.mapped == {"token"}:
            others = (*others[:-1], batch.stretched(others[-1]))
        return self.bind(one_token(token), *others)

    def tangent(self, tangents: ByName, *operands: Array) -> Array:
        terms = [
            self(*(tangent if name == moving else own for name, own in self.named(operands)))
            for moving, tangent in tangents.items()
        ]
        return sum(terms[1:], terms[0])

    def sum_to(
        self,
        nodes: Shape,
        token: Array,
        senders: Array,
        weights: Array,
        edges: Edges,
        reverse: bool = False,
    ) -> Array:
        """Sends to a node array of this shape, which batch axes of size 1 share."""
        edges = edges.reversed() if reverse else edges
        sizes = zip(nodes, batch_shape([senders, weights, *edges.operands]), strict=False)
        pooled = tuple(axis for axis, (own, size) in enumerate(sizes) if own == 1 and size != 1)
        kernel = (TiedPropagate if edges.ties else Propagate)(
            nodes[edges.ids[0].ndim - 1],
            pooled,
            head_rank=self.head_rank,
            best_at_senders=bool(edges.ties) and self.best_at_senders != reverse,
            **self.options,
        )
        return kernel(token, senders, weights, *edges.operands)

    def _on_each_shard(self, site: Site, factors: Sequence[Array], edges: Edges) -> Array:
        """An ordering is of no use to a shard of the edges."""
        operands = UNCHECKED, *factors, *edges.unordered().operands
        return on_each_shard(site, self, self.axes(*operands), "add", *operands)

    def _labels(self, nodes: Aval, edges: Edges) -> "_Labels":
        rank = edges.ids[0].ndim - 1
        batch, row = tuple(range(rank)), [("row", axis) for axis in range(rank + 1, nodes.ndim)]
        senders, receivers = ((*batch, end, *row) for end in ("sender", "receiver"))
        values = (*batch, "edge", *row[: self.head_rank])
        ties = [senders, values, receivers][: len(edges.ties)]
        last = Edges(ties, [(*batch, *ORDERING)] * 2, [(*batch, "edge")] * 2).operands
        return _Labels(senders, receivers, values, tuple(row[self.head_rank :]), last)

    def _call(
        self,
        site: Site,
        token: Array,
        factors: Sequence[Array],
        edges: Edges,
        receivers: int,
        after: Sequence[Array] = (),
        **attributes: Any,
    ) -> list[Array]:
        """Calls the kernel on factors in their flat shapes. Operands `after` follow the ids."""
        operands = [token, *factors, *edges.ids, *after]
        if edges.ties:
            data, weights, best = edges.ties[:: -1 if self.best_at_senders else 1]
            data, best = (self._flat(nodes, edges) for nodes in (data, best))
            operands += [data, self._flat_weights(site, weights, edges), best]
            attributes["best_at_senders"] = self.best_at_senders
        if is_ordering_of(edges.orderings[1], edges.ids[1].shape[-1], receivers):
            attributes["ordering"] = len(operands)
            operands.append(edges.orderings[1])
        attributes |= dict(self.own_check)
        found = site.call(self.name, *operands, **attributes)
        return [own.reshape(like.shape) for own, like in zip(found, site.results, strict=True)]

    def _flat_shape(self, nodes: Shape, edges: Edges) -> Shape:
        first, last = edges.ids[0].ndim, edges.ids[0].ndim + self.head_rank
        return (*nodes[:first], math.prod(nodes[first:last]), math.prod(nodes[last:]))

    def _flat(self, nodes: Array, edges: Edges) -> Array:
        return nodes.reshape(self._flat_shape(nodes.shape, edges))

    def _flat_weights(self, site: Site, weights: Array, edges: Edges) -> Array:
        weights = site.compact(weights, together=range(edges.ids[0].ndim, weights.ndim))
        return weights.reshape(self._flat_shape(weights.shape, edges)[:-1])

    def _rows(self, nodes: Typed, ids: Array, lacking: Sequence[int]) -> Gather:
        """Addresses a node array without some of its batch axes."""
        axes = (axis for axis in range(len(nodes.shape)) if axis not in lacking)
        targets = tuple(None if axis == ids.ndim - 1 else Window(axis) for axis in axes)
        return Gather(Layout(targets, len(nodes.shape)), **self.options)

    def _gather(self, token: Array, nodes: Array, ids: Array) -> Array:
        shared = [axis for axis, size in enumerate(nodes.shape[: ids.ndim - 1]) if size == 1]
        table = lax.squeeze(nodes, shared).astype(_dtypes.arithmetic(nodes.dtype))
        # Callers drop the edges that have a bad id, so it does not matter what those read.
        read = dataclasses.replace(self._rows(nodes, ids, shared).prefer_xla(), checked=True)
        return read(token, table, _padded(ids, nodes))

    def _where_tied(self, token: Array, products: Array, edges: Edges) -> Array:
        if not edges.ties:
            return products
        (data, weights, best), _, ids = edges.reversed() if self.best_at_senders else edges
        messages = _padded(weights, data) * self._gather(token, data, ids[0])
        tied = ties_with(messages, self._gather(token, best, ids[1]))
        return jnp.where(tied, products, np.zeros((), products.dtype))

    def _messages(
        self, token: Array, senders: Array, weights: Array, edges: Edges
    ) -> tuple[Array, Array]:
        """The messages, and the ids that they are scattered by."""
        sender_ids, ids = edges.ids
        messages = _padded(weights, senders) * self._gather(token, senders, sender_ids)
        messages = self._where_tied(token, messages, edges)
        if not self.checked:
            ids = jnp.where(_names_node(sender_ids, senders), ids, np.int32(-1))
        batch = batch_shape([messages, *edges.operands])
        return messages, jnp.broadcast_to(ids, (*batch, ids.shape[-1]))


class _Labels(NamedTuple):
    senders: Labels
    receivers: Labels
    edge_values: Labels
    width: Labels
    edges: Sequence[Labels]  # for each operand of the Edges


def batch_shape(operands: Sequence[Typed]) -> Shape:
    """The last operand is an array of ids."""
    rank = len(operands[-1].shape) - 1
    return lax.broadcast_shapes(*(operand.shape[:rank] for operand in operands))


def _inner(nodes: Typed, ids: Typed) -> Shape:
    """A node array's shape after the batch axes."""
    return nodes.shape[len(ids.shape) - 1 :]


def _padded(array: Array, nodes: Array) -> Array:
    return lax.expand_dims(array, range(array.ndim, nodes.ndim))


def _names_node(ids: Array, nodes: Array) -> Array:
    return resolved(ids, _inner(nodes, ids)[0], False)[1]


@dataclasses.dataclass(frozen=True)
class Propagate(OnEdges, name="propagate"):
    """Each receiver's weighted sum of its senders.

    The result is also summed, to size 1, along the `pooled` batch axes.
    """

    receivers: int
    pooled: tuple[int, ...] = ()

    def results(self, token: Typed, senders: Typed, *others: Typed) -> list[Result]:
        whole = batch_shape([senders, *others])
        batch = [1 if axis in self.pooled else size for axis, size in enumerate(whole)]
        return [Result((*batch, self.receivers, *_inner(senders, others[-1])[1:]), senders.dtype)]

    def axes(self, token: Aval, senders: Aval, weights: Aval, *edges: Aval) -> Axes:
        like = self._labels(senders, Edges.of(edges))
        result = tuple("pool" if label in self.pooled else label for label in like.receivers)
        return Axes(
            [(), like.senders, like.edge_values, *like.edges],
            [result],
            summed=frozenset({"edge", *self.pooled}),
            coupled=frozenset({"sender", "receiver"}),
        )

    def checked_bounds(self, site: Site) -> list[Bounds] | None:
        return None if self.pooled else self._bounds(site, site.results[0])

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        shifted = dataclasses.replace(self, pooled=tuple(axis + 1 for axis in self.pooled))
        return OnEdges.batched(shifted, batch, token, *others)

    def native(
        self, site: Site, token: Array, senders: Array, weights: Array, *operands: Array
    ) -> list[Array]:
        edges = Edges.of(operands)
        if self.pooled:
            return [self._as_one_graph(token, senders, weights, edges)]
        return self._call(
            site,
            token,
            [self._flat(senders, edges), self._flat_weights(site, weights, edges)],
            edges,
            receivers=self.receivers,
            results=[Result(self._flat_shape(site.results[0].shape, edges), senders.dtype)],
            deterministic=cuda.must_repeat(self, site),
        )

    def _as_one_graph(self, token: Array, senders: Array, weights: Array, edges: Edges) -> Array:
        """Joins the graphs along the last pooled axis into one that has all their edges."""
        (sender_ids, receiver_ids), ties = edges.ids, edges.ties
        axis, rank = self.pooled[-1], sender_ids.ndim - 1
        rest = dataclasses.replace(self, pooled=self.pooled[:-1])
        if ties and ties[2].shape[axis] != 1:  # the receivers differ in their ties
            return rest(token, senders, weights, *edges.operands).sum(axis, keepdims=True)
        graphs = batch_shape([senders, weights, *edges.operands])[axis]
        copies = max(nodes.shape[axis] for nodes in (senders, *ties[:1]))

        def joined(array: Array, size: int) -> Array:
            full = broadcast(array, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
            merged = lax.collapse(jnp.moveaxis(full, axis, rank - 1), rank - 1, rank + 1)
            return jnp.expand_dims(merged, axis)

        nodes = senders.shape[rank]
        dtype = max(sender_ids.dtype, _dtypes.counter(copies * nodes))
        along = [copies if at == axis else 1 for at in range(rank + 1)]
        renumbered = sender_ids + nodes * lax.broadcasted_iota(dtype, along, axis)
        sender_ids = jnp.where(_names_node(sender_ids, senders), renumbered, -1)
        edges = edges.unordered()._replace(
            ties=ties and [joined(ties[0], copies), joined(ties[1], graphs), ties[2]],
            ids=[joined(ids, graphs) for ids in (sender_ids, receiver_ids.astype(dtype))],
        )
        return rest(token, joined(senders, copies), joined(weights, graphs), *edges.operands)

    def plain(
        self, site: Site, token: Array, senders: Array, weights: Array, *edges: Array
    ) -> list[Array]:
        if meshes.divides_edges(self, site):
            factors = senders.astype(_dtypes.arithmetic(senders.dtype)), weights
            return [self._on_each_shard(site, factors, Edges.of(edges)).astype(senders.dtype)]
        messages, ids = self._messages(token, senders, weights, Edges.of(edges))
        zeros = lax.squeeze(constant(0, site.results[0].shape, messages.dtype), self.pooled)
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
        wanted: set[str],
        token: Array,
        senders: Array,
        weights: Array,
        *operands: Array,
    ) -> ByName:
        edges = Edges.of(operands)
        if "senders" in wanted:
            back = self.sum_to(senders.shape, token, cotangent, weights, edges, reverse=True)
            return {"senders": back}
        dot = (TiedEdgeDot if edges.ties else EdgeDot)(
            head_rank=self.head_rank, best_at_senders=self.best_at_senders, **self.options
        )
        return {"weights": dot(token, senders, cotangent, *operands)}


@dataclasses.dataclass(frozen=True)
class TiedPropagate(Propagate, name="propagate_ties"):
    """The same for Edges with ties."""


@dataclasses.dataclass(frozen=True)
class PropagateReduce(OnEdges, name="propagate_reduce"):
    """Each receiver's mean, amax or amin of its weighted senders. _gradients has the derivatives.

    A receiver that has none gets `fill`, which broadcasts to the result. With `count_ties`, a
    second result says how many messages equal each extremum.
    """

    receivers: int
    reduce: str
    count_ties: bool = False
    neutral_fill: bool = False  # it is the identity of an extremum

    def results(self, token: Typed, senders: Typed, *others: Typed) -> list[Result]:
        shape = (*batch_shape([senders, *others]), self.receivers, *_inner(senders, others[-1])[1:])
        return [Result(shape, senders.dtype), Result(shape, np.uint32)][: 1 + self.count_ties]

    def axes(self, token: Aval, senders: Aval, weights: Aval, fill: Aval, *edges: Aval) -> Axes:
        like = self._labels(senders, Edges.of(edges))
        return Axes(
            [(), like.senders, like.edge_values, like.receivers, *like.edges],
            [like.receivers] * (1 + self.count_ties),
            coupled=frozenset({"sender", "receiver", "edge"}),
        )

    def native(
        self, site: Site, token: Array, senders: Array, weights: Array, fill: Array, *others: Array
    ) -> list[Array]:
        edges, shape = Edges.of(others), site.results[0].shape
        if fill.size != 1:
            zero = constant(0, (1,) * fill.ndim, fill.dtype)
            reduced, *ties = self.bind(token, senders, weights, zero, *others)
            counts = edge_counts(self, self.receivers, token, senders, edges)
            return [jnp.where(counts == 0, fill, reduced), *ties]
        return self._call(
            site,
            token,
            [self._flat(senders, edges), self._flat_weights(site, weights, edges)],
            edges,
            receivers=self.receivers,
            after=[fill],
            results=[Result(self._flat_shape(shape, edges), own.dtype) for own in site.results],
            reduce=self.reduce,
            count_ties=self.count_ties,
            deterministic=cuda.must_repeat(self, site),
        )

    def plain(
        self, site: Site, token: Array, senders: Array, weights: Array, fill: Array, *edges: Array
    ) -> list[Array]:
        messages, ids = self._messages(token, senders, weights, Edges.of(edges))
        rows = self._rows(senders, ids, ())
        scatter = rows.scatter(self.reduce, include_self=False, neutral_x=self.neutral_fill)
        empty = broadcast(fill.astype(messages.dtype), site.results[0].shape)
        reduced, *ties = dataclasses.replace(scatter, count_ties=self.count_ties).bind(
            token, empty, messages, _padded(ids, senders)
        )
        return [reduced.astype(senders.dtype), *ties]


def edge_counts(like: OnEdges, receivers: int, token: Array, senders: Array, edges: Edges) -> Array:
    """How many edges each receiver has, as floats that broadcast against its rows."""
    ids, dtype = edges.ids[0], _dtypes.arithmetic(senders.dtype)
    shape = [size if axis == ids.ndim - 1 else 1 for axis, size in enumerate(senders.shape)]
    weights = constant(1, (1,) * (ids.ndim - 1) + ids.shape[-1:], dtype)
    count = Propagate(receivers, head_rank=0, **like.options)
    return count(token, constant(1, shape, dtype), weights, *edges.unordered().operands)


@dataclasses.dataclass(frozen=True)
class EdgeDot(OnEdges, name="edge_dot"):
    """The dot product of each edge's two rows, for each head."""

    def results(self, token: Typed, senders: Typed, *others: Typed) -> list[Result]:
        heads = _inner(senders, others[-1])[1 : 1 + self.head_rank]
        shape = (*batch_shape([senders, *others]), others[-1].shape[-1], *heads)
        return [Result(shape, _dtypes.arithmetic(senders.dtype))]

    def axes(self, token: Aval, senders: Aval, receivers: Aval, *edges: Aval) -> Axes:
        like = self._labels(senders, Edges.of(edges))
        return Axes(
            [(), like.senders, like.receivers, *like.edges],
            [like.edge_values],
            summed=frozenset(like.width),
            coupled=frozenset({"sender", "receiver"}),
        )

    def checked_bounds(self, site: Site) -> list[Bounds] | None:
        return self._bounds(site, site.operands[2])

    def native(
        self, site: Site, token: Array, senders: Array, receivers: Array, *operands: Array
    ) -> list[Array]:
        kernel, edges, (result,) = self, Edges.of(operands), site.results
        if edges.orderings[0].size and not edges.orderings[1].size:  # only the receivers' is passed
            kernel = dataclasses.replace(self, best_at_senders=not self.best_at_senders)
            senders, receivers, edges = receivers, senders, edges.reversed()
        return kernel._call(
            site,
            token,
            [self._flat(nodes, edges) for nodes in (senders, receivers)],
            edges,
            receivers=_inner(receivers, edges.ids[1])[0],
            results=[Result(self._flat_shape(result.shape, edges)[:-1], result.dtype)],
        )

    def plain(
        self, site: Site, token: Array, senders: Array, receivers: Array, *operands: Array
    ) -> list[Array]:
        edges = Edges.of(operands)
        if meshes.divides_edges(self, site):
            return [self._on_each_shard(site, (senders, receivers), edges)]
        ends = list(zip((senders, receivers), edges.ids, strict=True))
        left, right = (self._gather(token, *end) for end in ends)
        products = self._where_tied(token, left * right, edges)
        first = edges.ids[0].ndim + self.head_rank
        if cpu_forms.unrolls_dot(site, products.shape[first:]):
            terms = products.reshape(*products.shape[:first], math.prod(products.shape[first:]))
            dots = functools.reduce(lax.add, jnp.unstack(terms, axis=-1))
        else:
            dots = jnp.sum(products, range(first, products.ndim))
        if not self.checked:
            kept = jnp.logical_and(*(_names_node(ids, nodes) for nodes, ids in ends))
            dots = jnp.where(_padded(kept, dots), dots, np.zeros((), dots.dtype))
        return [jnp.broadcast_to(dots, site.results[0].shape)]

    def summed(self, mesh_axes: tuple[str, ...], *operands: Array) -> list[Array]:
        return [lax.psum(self(*operands), mesh_axes)]

    def transpose(
        self,
        cotangent: Array,
        wanted: set[str],
        token: Array,
        senders: Array,
        receivers: Array,
        *operands: Array,
    ) -> ByName:
        edges = Edges.of(operands)
        if "senders" in wanted:
            back = self.sum_to(senders.shape, token, receivers, cotangent, edges, reverse=True)
            return {"senders": back}
        return {"receivers": self.sum_to(receivers.shape, token, senders, cotangent, edges)}


@dataclasses.dataclass(frozen=True)
class TiedEdgeDot(EdgeDot, name="edge_dot_ties"):
    """The same for Edges with ties."""
