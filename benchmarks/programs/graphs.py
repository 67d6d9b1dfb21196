"""Graph networks and graph algorithms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


def _convolve(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    norms = jnp.full(senders.shape, len(h) / len(senders), jnp.float32)
    return ops.gather_segment_sum(h, senders, receivers, len(h), weights=norms)


def _attend(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    h = h.reshape(len(h), 8, -1)
    logits = ops.index_select(h[..., 0], 0, senders) + ops.index_select(h[..., 1], 0, receivers)
    attention = ops.segment_softmax(jax.nn.leaky_relu(logits), receivers, len(h))
    return ops.gather_segment_sum(h, senders, receivers, len(h), weights=attention)


def _interact(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    messages = jnp.tanh(ops.index_select(h, 0, senders) + ops.index_select(h, 0, receivers))
    return ops.segment_sum(messages, receivers, len(h)) / 8


def _pool(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    return ops.gather_segment_reduce(h, senders, receivers, len(h), "amax", fill_value=0)


LAYERS = {"convolution": _convolve, "attention": _attend, "interaction": _interact, "max": _pool}
_GRAPH = {"layers": 2, "nodes": 10_000, "edges": 100_000, "width": 64}


@program("GraphSAGE with max, gradient", layer="max", **_GRAPH)
@program("interaction network, gradient", layer="interaction", **_GRAPH)
@program("GAT, gradient", layer="attention", **_GRAPH)
@program("GCN, gradient", layer="convolution", **_GRAPH)
def graph_network(
    rng: Rng, layer: str, layers: int, nodes: int, edges: int, width: int, dtype: Any = np.float32
) -> Problem:
    def gradient(ops: Any, matrices: Any, x: Array, senders: Array, receivers: Array) -> Any:
        def loss(matrices: Any) -> Array:
            h = x
            for matrix in matrices:
                h += jnp.tanh(LAYERS[layer](ops, h @ matrix, senders, receivers)).reshape(h.shape)
            return jnp.mean(h.astype(jnp.float32) ** 2)

        return jax.grad(loss)(matrices)

    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    matrices = [weights(rng, width, width, dtype) for _ in range(layers)]
    x = data.values(rng, (nodes, width), dtype)
    return written_over_ops(gradient, matrices, x, *ends, split=[2, 3])


@program("SchNet force matching")
def force_matching(rng: Rng, atoms: int = 1000, edges: int = 20_000, width: int = 64) -> Problem:
    """The gradient of a loss on forces, which are themselves a gradient."""

    def gradient(ops: Any, filters: Array, h: Array, at: Array, s: Array, r: Array) -> Array:
        def energy(at: Array, filters: Array) -> Array:
            offsets = ops.index_select(at, 0, s) - ops.index_select(at, 0, r)
            distances = jnp.sqrt(jnp.sum(offsets**2, 1, keepdims=True) + 1e-3)
            basis = jnp.exp(-10 * (distances - jnp.linspace(0, 1, 16)) ** 2)
            return jnp.tanh(ops.gather_segment_sum(h, s, r, atoms, weights=basis @ filters)).sum()

        return jax.grad(lambda filters: jnp.mean(jax.grad(energy)(at, filters) ** 2))(filters)

    receivers = data.indices(rng, (edges,), atoms, "sorted")
    senders = (receivers + 1 + data.indices(rng, (edges,), 100)) % atoms
    arrays = weights(rng, 16, width), *(data.values(rng, (atoms, n)) for n in (width, 3))
    return written_over_ops(gradient, *arrays, senders, receivers, split=[3, 4])


@program("PageRank, 5 steps")
def page_rank(rng: Rng, nodes: int = 100_000, edges: int = 1_000_000) -> Problem:
    def ranks(ops: Any, senders: Array, receivers: Array) -> Array:
        degrees = jnp.maximum(ops.segment_sum(jnp.ones(edges), senders, nodes), 1)

        def step(_: int, rank: Array) -> Array:
            return 0.15 + 0.85 * ops.gather_segment_sum(rank / degrees, senders, receivers, nodes)

        return jax.lax.fori_loop(0, 5, step, jnp.ones(nodes))

    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    return written_over_ops(ranks, *ends, split=[0, 1])


@program("connected components, 4 steps")
def label_propagation(rng: Rng, nodes: int = 200_000, edges: int = 600_000) -> Problem:
    def labels(ops: Any, senders: Array, receivers: Array) -> Array:
        def step(_: int, label: Array) -> Array:
            heard = ops.index_select(label, 0, senders)
            label = ops.scatter_reduce(label, 0, receivers, heard, "amin")
            return ops.index_select(label, 0, label)

        return jax.lax.fori_loop(0, 4, step, jnp.arange(nodes))

    return written_over_ops(
        labels, *(data.indices(rng, (edges,), nodes) for _ in range(2)), split=[0, 1]
    )


@program("attention readout of padded graphs, gradient")
def readout(rng: Rng, nodes: int = 100_000, graphs: int = 2000) -> Problem:
    def gradient(ops: Any, query: Array, h: Array, graph: Array) -> Any:
        def loss(query: Array, h: Array) -> Array:
            attention = ops.segment_softmax(h @ query, graph, graphs)
            return jnp.sum(jnp.tanh(ops.segment_sum(attention * h, graph, graphs)))

        return jax.grad(loss, (0, 1))(query, h)

    graph = np.minimum(data.indices(rng, (nodes,), graphs * 3 // 2, "sorted"), graphs - 1)
    arrays = weights(rng, 32, 1), data.values(rng, (nodes, 32)), graph
    return written_over_ops(gradient, *arrays, split=[1, 2])


@program("knowledge-graph embedding, gradient")
def translation_embedding(rng: Rng, entities: int = 40_000, triples: int = 16_384) -> Problem:
    def gradient(ops: Any, nodes: Array, relations: Array, facts: Array) -> Any:
        def loss(nodes: Array, relations: Array) -> Array:
            head, tail, wrong = (ops.index_select(nodes, 0, facts[:, n]) for n in range(3))
            moved = head + ops.index_select(relations, 0, facts[:, 3] % 50)
            margins = 1 + jnp.abs(moved - tail).sum(1) - jnp.abs(moved - wrong).sum(1)
            return jax.nn.softplus(margins).mean()

        return jax.grad(loss, (0, 1))(nodes, relations)

    tables = (data.values(rng, (n, 100)) for n in (entities, 50))
    return written_over_ops(gradient, *tables, data.indices(rng, (triples, 4), entities), split=[2])


@program("graph normalisation and best node")
def graph_norm(rng: Rng, nodes: int = 50_000, graphs: int = 1000) -> Problem:
    def normalised(ops: Any, h: Array, graph: Array) -> Any:
        h = h - ops.index_select(ops.segment_mean(h, graph, graphs), 0, graph)
        h *= ops.index_select(jax.lax.rsqrt(ops.segment_mean(h**2, graph, graphs) + 1e-5), 0, graph)
        return h, ops.segment_argmax(h[:, 0], graph, graphs)

    arrays = data.values(rng, (nodes, 48)), data.indices(rng, (nodes,), graphs, "sorted")
    return written_over_ops(normalised, *arrays, split=[0, 1])


@program("dense batch of graphs, gradient")
def dense_batch(rng: Rng, graphs: int = 128, most: int = 64) -> Problem:
    def gradient(ops: Any, h: Array, graph: Array, place: Array, ends: Array) -> Array:
        links = ops.at(jnp.zeros((graphs, most, most)))[*ends.T].set(1.0)

        def loss(h: Array) -> Array:
            dense = ops.at(jnp.zeros((graphs, most, 64)))[graph, place].set(h)
            return jnp.sum(ops.at(jnp.tanh(links @ dense))[graph, place].get())

        return jax.grad(loss)(h)

    graph, place = np.divmod(data.indices(rng, (4096,), graphs * most, "unique"), most)
    ends = np.stack([data.indices(rng, (20_000,), n) for n in (graphs, most, most)], 1)
    return written_over_ops(
        gradient, data.values(rng, (4096, 64)), graph, place, ends, split=[0, 1, 2, 3]
    )


@program("ranking loss over queries, gradient")
def listwise_loss(rng: Rng, documents: int = 400_000, queries: int = 20_000) -> Problem:
    def gradient(ops: Any, scores: Array, query: Array) -> Any:
        return jax.value_and_grad(
            lambda scores: jnp.sum(
                jnp.maximum(ops.segment_logsumexp(4 * scores, query, queries), 0)
            )
        )(scores)

    arrays = data.values(rng, (documents,)), data.indices(rng, (documents,), queries, "sorted")
    return written_over_ops(gradient, *arrays, split=[0, 1])


@program("hypergraph convolution, gradient")
def hypergraph(rng: Rng, nodes: int = 10_000, groups: int = 3000, members: int = 50_000) -> Problem:
    def gradient(ops: Any, matrix: Array, x: Array, node: Array, group: Array) -> Array:
        def loss(matrix: Array) -> Array:
            pooled = jax.nn.relu(ops.gather_segment_sum(x @ matrix, node, group, groups))
            return jnp.mean(ops.gather_segment_sum(pooled, group, node, nodes) ** 2)

        return jax.grad(loss)(matrix)

    ends = (data.indices(rng, (members,), n) for n in (nodes, groups))
    return written_over_ops(
        gradient, weights(rng, 96, 96), data.values(rng, (nodes, 96)), *ends, split=[2, 3]
    )


@program("node memory of a temporal graph", "donated")
def node_memory(rng: Rng, nodes: int = 100_000, events: int = 8192) -> Problem:
    def step(ops: Any, memory: Array, matrix: Array, senders: Array, receivers: Array) -> Array:
        pairs = jnp.concatenate(
            [ops.index_select(memory, 0, own) for own in (senders, receivers)], 1
        )
        return ops.index_copy(memory, 0, receivers, jnp.tanh(pairs @ matrix))

    ends = data.indices(rng, (events,), nodes), data.indices(rng, (events,), nodes, "unique")
    return written_over_ops(
        step, data.values(rng, (nodes, 100)), weights(rng, 200, 100), *ends, split=[2, 3]
    )
