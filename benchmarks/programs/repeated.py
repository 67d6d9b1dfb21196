"""Layers and solvers that repeat a costly step in a loop."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("8 scanned graph layers, checkpointed, gradient")
def scanned_layers(rng: Rng, nodes: int = 4000, edges: int = 40_000, width: int = 32) -> Problem:
    def gradient(ops: Any, layers: Array, x: Array, pairs: Array) -> Array:
        @jax.checkpoint
        def layer(x: Array, w: Array) -> tuple[Array, None]:
            sent, own = (
                ops.index_select(x @ half, 0, ids) for half, ids in zip(w, pairs, strict=True)
            )
            return x + ops.segment_mean(jax.nn.silu(sent + own), pairs[1], nodes), None

        return jax.grad(lambda layers: jnp.mean(lax.scan(layer, x, layers)[0] ** 2))(layers)

    layers = weights(rng, 16 * width, width).reshape(8, 2, width, width)
    arrays = data.values(rng, (nodes, width)), data.indices(rng, (2, edges), nodes)
    return written_over_ops(gradient, layers, *arrays, split=[1])


@program("sparse convolution, 27 offsets")
def sparse_convolution(rng: Rng, voxels: int = 30_000, pairs: int = 8000) -> Problem:
    def convolved(ops: Any, x: Array, filters: Array, sources: Array, targets: Array) -> Array:
        def offset(out: Array, given: Any) -> tuple[Array, None]:
            w, source, target = given
            return ops.index_add(out, 0, target, ops.index_select(x, 0, source) @ w), None

        return lax.scan(offset, jnp.zeros((voxels, 32)), (filters, sources, targets))[0]

    filters = weights(rng, 27 * 16, 32).reshape(27, 16, 32)
    maps = (np.sort(data.indices(rng, (27, pairs), voxels)) for _ in range(2))
    return written_over_ops(convolved, data.values(rng, (voxels, 16)), filters, *maps, split=[0])


@program("shortest paths until nothing changes")
def shortest_paths(rng: Rng, nodes: int = 20_000, edges: int = 150_000) -> Problem:
    def distances(ops: Any, lengths: Array, starts: Array, ends: Array) -> Array:
        def relax(state: Any) -> tuple[Array, Array]:
            offers = ops.index_select(state[0], 0, starts) + lengths
            return ops.at(state[0])[ends].min(offers), state[0]

        far = jnp.full(nodes, 1e9)
        return lax.while_loop(lambda s: jnp.any(s[0] < s[1]), relax, (far.at[0].set(0), far))[0]

    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    return written_over_ops(distances, data.values(rng, (edges,)) + 1, *ends, split=[0, 1, 2])


@program("alignment loss over 200 frames, gradient")
def alignment_loss(rng: Rng, clips: int = 32, symbols: int = 300, length: int = 60) -> Problem:
    def gradient(ops: Any, logits: Array, labels: Array) -> Array:
        def frame(paths: Array, logits: Array) -> tuple[Array, None]:
            moved = jnp.pad(paths[:, :-1], ((0, 0), (1, 0)), constant_values=-1e4)
            heard = ops.gather(jax.nn.log_softmax(logits), 1, labels)
            return jnp.logaddexp(paths, moved) + heard, None

        def loss(logits: Array) -> Array:
            return -lax.scan(frame, jnp.zeros(labels.shape), logits.swapaxes(0, 1))[0][:, -1].sum()

        return jax.grad(loss)(logits)

    arrays = data.values(rng, (clips, 200, symbols)), data.indices(rng, (clips, length), symbols)
    return written_over_ops(gradient, *arrays, split=[0, 1])


@program("an epoch of 100 shuffled batches")
def epoch(rng: Rng, examples: int = 25_600, features: int = 24, classes: int = 10) -> Problem:
    def trained(ops: Any, w: Array, x: Array, labels: Array, order: Array) -> Array:
        def loss(w: Array, batch: Array) -> Array:
            log_odds = jax.nn.log_softmax(ops.index_select(x, 0, batch) @ w)
            return -ops.gather(log_odds, 1, ops.index_select(labels, 0, batch)[:, None]).mean()

        return lax.scan(lambda w, batch: (w - jax.grad(loss)(w, batch), None), w, order)[0]

    arrays = data.values(rng, (examples, features)), data.indices(rng, (examples,), classes)
    order = data.indices(rng, (examples,), examples, "unique").reshape(100, -1)
    return written_over_ops(trained, weights(rng, features, classes), *arrays, order)
