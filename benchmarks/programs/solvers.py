"""Iterative solvers, and the structures that they sweep over."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("red-black sweeps and a coarse correction")
def multigrid(rng: Rng, side: int = 768, aggregates: int = 40_000) -> Problem:
    def cycled(ops: Any, u: Array, aggregate: Array) -> Array:
        for colour in (0, 1):
            around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) / 4
            for row in (0, 1):
                cells = slice(row, None, 2), slice((row + colour) % 2, None, 2)
                u = ops.at(u)[cells].set(around[cells])
        coarse = ops.segment_mean(u.ravel(), aggregate, aggregates)
        return u - ops.index_select(coarse, 0, aggregate).reshape(u.shape)

    rows, columns = np.indices((side, side), np.int32) // 4
    aggregate = (rows * 200 + columns).ravel()
    return written_over_ops(cycled, data.values(rng, (side, side)), aggregate, split=[0, 1])


@program("cell lists of 200k particles")
def cell_lists(rng: Rng, particles: int = 200_000, cells: int = 30_000) -> Problem:
    def listed(ops: Any, at: Array, cell: Array, order: Array) -> Array:
        counts = ops.segment_sum(jnp.ones_like(cell), cell, cells)
        own = ops.index_select(cell, 0, order)
        rank = jnp.arange(particles) - ops.index_select(counts.cumsum() - counts, 0, own)
        return ops.at(jnp.zeros((cells, 32, 3)))[own, rank].set(ops.index_select(at, 0, order))

    cell = data.indices(rng, (particles,), cells)
    order = np.argsort(cell, kind="stable").astype(np.int32)
    return written_over_ops(listed, data.values(rng, (particles, 3)), cell, order, split=[0, 1, 2])


@program("decoding 16 parity-check codes, 5 rounds")
def parity_checks(rng: Rng, bits: int = 8000, words: int = 16) -> Problem:
    def decoded(ops: Any, heard: Array, bit: Array, check: Array) -> Array:
        def decode(heard: Array) -> Array:
            def passed(_: int, replies: Array) -> Array:
                belief = ops.index_add(heard, 0, bit, replies)
                asked = ops.index_select(belief, 0, bit) - replies
                weakest = ops.segment_min(jnp.abs(asked), check, bits // 2)
                flips = ops.segment_sum((asked < 0).astype(jnp.int32), check, bits // 2)
                is_flipped = (ops.index_select(flips, 0, check) + (asked < 0)) % 2
                return ops.index_select(weakest, 0, check) * (0.5 - is_flipped)

            return ops.index_add(heard, 0, bit, lax.fori_loop(0, 5, passed, jnp.zeros(3 * bits)))

        return jax.vmap(decode)(heard)

    heard = np.round(data.values(rng, (words, bits)) * 64)  # so that sums are exact
    bit, check = rng.permutation(3 * bits) // 3, np.arange(3 * bits) // 6
    return written_over_ops(decoded, heard, bit.astype(np.int32), check.astype(np.int32), split=[0])


@program("tomography, gradient")
def tomography(rng: Rng, side: int = 256, angles: int = 32) -> Problem:
    def gradient(ops: Any, image: Array, measured: Array, rows: Array, columns: Array) -> Array:
        def misfit(image: Array) -> Array:
            return jnp.mean((ops.at(image)[rows, columns].get().sum(-1) - measured) ** 2)

        return jax.grad(misfit)(image)

    angle, across, along = np.ix_(np.linspace(0, np.pi, angles), *[np.linspace(-90, 90, 180)] * 2)
    rays = (np.exp(1j * angle) * (across + 1j * along)).astype(np.complex64)
    rows, columns = ((part + side // 2).astype(np.int32) for part in (rays.real, rays.imag))
    floats = data.values(rng, (side, side)), data.values(rng, rays.shape[:2])
    return written_over_ops(gradient, *floats, rows, columns, split=[1, 2, 3])


@program("a tree network level by level, gradient")
def tree_network(rng: Rng, levels: int = 12, wide: int = 512, features: int = 64) -> Problem:
    def gradient(ops: Any, w: Array, leaves: Array, children: Array, parents: Array) -> Array:
        def loss(w: Array) -> Array:
            def combined(states: Array, level: Any) -> tuple[Array, None]:
                below = ops.at(states)[level[0]].get().reshape(wide, -1)
                return ops.index_copy(states, 0, level[1], jnp.tanh(below @ w)), None

            return jnp.mean(lax.scan(combined, leaves, (children, parents))[0] ** 2)

        return jax.grad(loss)(w)

    nodes = (levels + 2) * wide
    parents = np.arange(2 * wide, nodes, dtype=np.int32).reshape(levels, wide)
    children = np.stack([data.indices(rng, (wide, 2), level[0]) for level in parents])
    floats = weights(rng, 2 * features, features), data.values(rng, (nodes, features))
    return written_over_ops(gradient, *floats, children, parents, split=[1])
