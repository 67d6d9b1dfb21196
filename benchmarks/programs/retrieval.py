"""Programs of ranking, retrieval and tabular models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("gradient histograms of a boosted tree")
def split_gains(rng: Rng, rows: int = 100_000, features: int = 28, leaves: int = 16) -> Problem:
    def gains(ops: Any, bins: Array, leaf: Array, slopes: Array) -> Array:
        sums = jnp.zeros((leaves, features, 256, 2))
        sums = ops.at(sums)[leaf[:, None], jnp.arange(features), bins].add(slopes[:, None])
        left = jnp.cumsum(sums, 2)
        return left[..., 0] ** 2 / (1 + jnp.abs(left[..., 1]))

    bins = rng.integers(256, size=(rows, features), dtype=np.uint8)
    arrays = bins, data.indices(rng, (rows,), leaves), data.values(rng, (rows, 2))
    return written_over_ops(gains, *arrays, split=[0, 1, 2])


@program("a forest of 64 trees, 8 levels")
def forest(rng: Rng, rows: int = 4096, trees: int = 64, features: int = 50) -> Problem:
    def predicted(ops: Any, x: Array, columns: Array, limits: Array) -> Array:
        def descend(_: int, node: Array) -> Array:
            value = ops.gather(x, 1, ops.at(columns)[jnp.arange(trees), node].get())
            return 2 * node + 1 + (value > ops.at(limits)[jnp.arange(trees), node].get())

        leaves = jax.lax.fori_loop(0, 8, descend, jnp.zeros((rows, trees), jnp.int32))
        return ops.at(limits)[jnp.arange(trees), leaves].get().sum(1)

    nodes = data.indices(rng, (trees, 511), features), data.values(rng, (trees, 511))
    return written_over_ops(predicted, data.values(rng, (rows, features)), *nodes, split=[0])


@program("search over product-quantised codes")
def quantised_search(rng: Rng, items: int = 200_000, parts: int = 16) -> Problem:
    def nearest(ops: Any, distances: Array, codes: Array) -> Array:
        return jax.lax.top_k(-ops.at(distances)[jnp.arange(parts), codes].get().sum(1), 10)[0]

    codes = rng.integers(256, size=(items, parts), dtype=np.uint8)
    return written_over_ops(nearest, data.values(rng, (parts, 256)), codes, split=[1])


@program("count-min sketch", "donated")
def sketch(rng: Rng, items: int = 500_000, width: int = 1 << 16) -> Problem:
    def counted(ops: Any, table: Array, keys: Array) -> Array:
        odd = np.array([[2654435761], [2246822519], [3266489917], [668265263]], np.uint32)
        return ops.scatter_add(table, 1, keys.astype(jnp.uint32) * odd // 4096 % width, 1)

    keys = data.indices(rng, (items,), 10**6, "zipf")
    return written_over_ops(counted, np.zeros((4, width), np.int32), keys, split=[1])


@program("target encoding of categories")
def target_encoding(rng: Rng, rows: int = 1_000_000, categories: int = 30_000) -> Problem:
    def encoded(ops: Any, targets: Array, category: Array) -> Array:
        return targets - ops.index_select(
            ops.segment_mean(targets, category, categories), 0, category
        )

    arrays = data.values(rng, (rows,)), data.indices(rng, (rows,), categories)
    return written_over_ops(encoded, *arrays, split=[0, 1])


@program("skip-gram step with negative samples", "donated")
def skip_gram(rng: Rng, words: int = 50_000, pairs: int = 4096) -> Problem:
    def step(ops: Any, table: Array, centres: Array, contexts: Array) -> Array:
        own, others = ops.index_select(table, 0, centres), ops.at(table)[contexts].get()
        errors = jax.nn.sigmoid(jnp.sum(own[:, None] * others, 2)) - (jnp.arange(6) == 0)
        table = ops.at(table)[contexts].add(-1e-4 * errors[..., None] * own[:, None])
        return ops.index_add(table, 0, centres, -1e-4 * jnp.sum(errors[..., None] * others, 1))

    ids = (data.indices(rng, shape, words, "zipf") for shape in ((pairs,), (pairs, 6)))
    return written_over_ops(step, data.values(rng, (words, 100)), *ids, split=[1, 2])


@program("late interaction over ragged documents")
def late_interaction(rng: Rng, tokens: int = 60_000, documents: int = 500) -> Problem:
    def scores(ops: Any, vectors: Array, document: Array, query: Array) -> Array:
        return ops.segment_max(vectors @ query, document, documents).sum(1)

    arrays = data.values(rng, (tokens, 64)), data.indices(rng, (tokens,), documents, "sorted")
    return written_over_ops(scores, *arrays, weights(rng, 64, 32), split=[0, 1])


@program("scores from an inverted index")
def inverted_index(rng: Rng, documents: int = 1_000_000, postings: int = 8192) -> Problem:
    def best(ops: Any, impacts: Array, lists: Array, terms: Array) -> Array:
        found, impacts = (ops.index_select(own, 0, terms) for own in (lists, impacts))
        return ops.at(jnp.zeros(documents))[found].add(impacts).reshape(100, -1).max(1)

    lists = np.sort(data.indices(rng, (500, postings), documents))
    arrays = data.values(rng, lists.shape), lists, data.indices(rng, (32,), 500, "unique")
    return written_over_ops(best, *arrays, split=[2])


@program("linear-chain CRF, gradient")
def chain_score(rng: Rng, batch: int = 128, length: int = 256, tags: int = 48) -> Problem:
    def gradient(ops: Any, emissions: Array, transitions: Array, path: Array) -> Any:
        def score(emissions: Array, transitions: Array) -> Array:
            emitted = ops.gather(emissions, 2, path[..., None]).sum((1, 2))
            moved = ops.at(transitions)[path[:, :-1], path[:, 1:]].get().sum(1)
            return jnp.tanh((emitted + moved) / length).sum()

        return jax.grad(score, (0, 1))(emissions, transitions)

    arrays = data.values(rng, (batch, length, tags)), data.values(rng, (tags, tags))
    return written_over_ops(
        gradient, *arrays, data.indices(rng, (batch, length), tags), split=[0, 2]
    )


@program("ranks of scores, and hiding those seen")
def ranks(rng: Rng, users: int = 64, items: int = 4000) -> Problem:
    def ranked(ops: Any, scores: Array, seen: Array) -> Array:
        order = jnp.argsort(ops.scatter(scores, 1, seen, -jnp.inf), 1)
        places = jnp.broadcast_to(jnp.arange(items), order.shape)
        return ops.scatter(jnp.zeros_like(order), 1, order, places)

    arrays = data.values(rng, (users, items)), data.indices(rng, (users, 200), items)
    return written_over_ops(ranked, *arrays, split=[0, 1])
