"""Trains a GCN or a GAT to label the nodes of a citation graph.

The .npz file has `features`, `labels`, the edges as `senders` and `receivers` (both directions),
and the nodes of the `train`, `val` and `test` splits. Without one, a synthetic graph is made.
"""

import argparse
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import trange

import jax_maskops as mo


class Graph(NamedTuple):
    features: jax.Array
    labels: jax.Array
    senders: jax.Array | mo.Segments
    receivers: jax.Array | mo.Segments
    train: jax.Array
    val: jax.Array
    test: jax.Array


def synthetic(nodes=600, classes=4, words=100):
    """Papers that mostly cite their own class, and favour its words."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % classes
    favoured = np.arange(words) % classes == labels[:, None]
    citing, cited = rng.integers(nodes, size=(2, 3 * nodes))
    cited = np.where(rng.random(cited.size) < 0.8, cited - labels[cited] + labels[citing], cited)
    train, val, test = np.split(np.arange(nodes), [nodes // 6, nodes // 2])
    features = rng.random((nodes, words)) < np.where(favoured, 0.2, 0.06)
    return Graph(features, labels, np.r_[citing, cited], np.r_[cited, citing], train, val, test)


def load(path=None):
    """The graph, with each node's features summing to 1 and an edge from each node to itself."""
    graph = Graph(*map(np.load(path).get, Graph._fields)) if path else synthetic()
    loops = np.arange(len(graph.labels))
    graph = graph._replace(
        features=graph.features / np.maximum(graph.features.sum(1, keepdims=True), 1),
        senders=np.r_[graph.senders, loops],
        receivers=np.r_[graph.receivers, loops],
    )
    return jax.device_put(graph)


def ordered(graph):
    """The graph with its edges checked and put in order once, for every layer of every step."""
    nodes = len(graph.labels)
    senders, receivers = mo.Segments(graph.senders, nodes), mo.Segments(graph.receivers, nodes)
    return graph._replace(senders=senders, receivers=receivers)


def dropout(key, x, rate):
    return x if key is None else x * jax.random.bernoulli(key, 1 - rate, x.shape) / (1 - rate)


def split(key, count):
    """No key means no dropout."""
    return [None] * count if key is None else jax.random.split(key, count)


def gcn(params, graph, key=None, ops=mo):
    """Kipf and Welling's graph convolution. `ops` supplies the segment functions."""
    nodes, edges = len(graph.labels), (graph.senders, graph.receivers)
    scale = ops.segment_sum(jnp.ones(graph.senders.shape), graph.receivers, nodes) ** -0.5
    weights = ops.index_select(scale, 0, graph.senders) * ops.index_select(
        scale, 0, graph.receivers
    )

    def layer(x, matrix, key):
        return ops.gather_segment_sum(dropout(key, x, 0.5) @ matrix, *edges, nodes, weights=weights)

    first, second = split(key, 2)
    return layer(jax.nn.relu(layer(graph.features, params[0], first)), params[1], second)


def gat(params, graph, key=None, ops=mo):
    """Veličković et al.'s graph attention. `ops` supplies the segment functions."""
    nodes, edges = len(graph.labels), (graph.senders, graph.receivers)

    def layer(x, matrix, as_sender, as_receiver, key):
        for_inputs, for_edges = split(key, 2)
        x = (dropout(for_inputs, x, 0.6) @ matrix).reshape(nodes, *as_sender.shape)
        scores = ops.index_select((x * as_sender).sum(-1), 0, graph.senders)
        scores += ops.index_select((x * as_receiver).sum(-1), 0, graph.receivers)
        attention = ops.segment_softmax(jax.nn.leaky_relu(scores, 0.2), graph.receivers, nodes)
        attention = dropout(for_edges, attention, 0.6)
        return ops.gather_segment_sum(x, *edges, nodes, weights=attention).reshape(nodes, -1)

    first, second = split(key, 2)
    return layer(jax.nn.elu(layer(graph.features, *params[:3], first)), *params[3:], second)


class Model(NamedTuple):
    apply: Callable
    shapes: Callable  # of the parameters, given the numbers of features and classes
    learning_rate: float
    decayed: int  # how many of the first parameters have weight decay


MODELS = {
    "gcn": Model(gcn, lambda f, c: [(f, 16), (16, c)], 0.01, 1),
    "gat": Model(gat, lambda f, c: [(f, 64), (8, 8), (8, 8), (64, c), (1, c), (1, c)], 0.005, 6),
}


class State(NamedTuple):
    """The parameters, and Adam's moments and step count."""

    params: list
    mean: list
    square: list
    steps: jax.Array


def initial_state(model, graph, key):
    shapes = model.shapes(graph.features.shape[1], int(graph.labels.max()) + 1)
    glorot = jax.nn.initializers.glorot_uniform()
    params = list(map(glorot, jax.random.split(key, len(shapes)), shapes))
    zeros = [jnp.zeros(shape) for shape in shapes]
    return State(params, zeros, zeros, jnp.int32(0))


@functools.partial(jax.jit, static_argnames=("model", "ops"))
def train_step(model, state, graph, key, ops=mo):
    """One step of Adam on the whole graph: the next state, and the loss."""

    def loss(params):
        log_odds = jax.nn.log_softmax(model.apply(params, graph, key, ops))
        decay = sum(jnp.sum(p**2) for p in params[: model.decayed]) * 5e-4 / 2
        return decay - log_odds[graph.train, graph.labels[graph.train]].mean()

    value, grads = jax.value_and_grad(loss)(state.params)
    steps = state.steps + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, grads)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g**2, state.square, grads)
    rate = model.learning_rate * jnp.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
    params = jax.tree.map(
        lambda p, m, s: p - rate * m / (s**0.5 + 1e-8), state.params, mean, square
    )
    return State(params, mean, square, steps), value


@functools.partial(jax.jit, static_argnames="model")
def accuracies(model, params, graph):
    """On the validation and test nodes."""
    right = model.apply(params, graph).argmax(-1) == graph.labels
    return right[graph.val].mean(), right[graph.test].mean()


def train(model, graph, epochs=200, seed=0):
    """The test accuracy after the last epoch."""
    key, *epoch_keys = jax.random.split(jax.random.key(seed), epochs + 1)
    state = initial_state(model, graph, key)
    with trange(epochs, unit="epoch") as progress:
        for epoch in progress:
            state, loss = train_step(model, state, graph, epoch_keys[epoch])
            validation, _ = accuracies(model, state.params, graph)
            progress.set_postfix(loss=f"{loss:.3f}", validation=f"{validation:.1%}", refresh=False)
    return float(accuracies(model, state.params, graph)[1])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a Cora .npz file")
    parser.add_argument("--model", choices=MODELS, default="gcn")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    graph = ordered(load(options.path))
    accuracy = train(MODELS[options.model], graph, options.epochs, options.seed)
    print(f"test accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
