"""Programs that count, pool and fit, from biology, vision and recommendation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("contacts of residues from pairs of atoms")
def contacts(rng: Rng, atoms: int = 9000, residues: int = 600, pairs: int = 500_000) -> Problem:
    def closest(ops: Any, at: Array, residue: Array, first: Array, second: Array) -> Array:
        offsets = ops.index_select(at, 0, first) - ops.index_select(at, 0, second)
        ends = tuple(ops.index_select(residue, 0, own) for own in (first, second))
        return ops.at(jnp.full((residues, residues), 9.0))[ends].min((offsets**2).sum(1))

    ids = (data.indices(rng, (pairs,), atoms) for _ in range(2))
    residue = data.indices(rng, (atoms,), residues, "sorted")
    return written_over_ops(closest, data.values(rng, (atoms, 3)), residue, *ids, split=[2, 3])


@program("spectrum of 8-mers in reads")
def kmers(rng: Rng, reads: int = 8000, length: int = 150) -> Problem:
    def rarest(ops: Any, bases: Array) -> Array:
        codes = sum(bases[:, k : length - 7 + k] << 2 * k for k in range(8))
        counts = ops.at(jnp.zeros(4**8, jnp.int32))[codes].add(1)
        return ops.at(counts)[codes].get().min(1)

    return written_over_ops(rarest, data.indices(rng, (reads, length), 4), split=[0])


@program("colours of superpixels, gradient")
def superpixels(rng: Rng, images: int = 8, pixels: int = 200 * 200, regions: int = 300) -> Problem:
    def gradient(ops: Any, colours: Array, region: Array) -> Array:
        def loss(colours: Array, region: Array) -> Array:
            flat = ops.index_select(ops.segment_mean(colours, region, regions), 0, region)
            return jnp.sum(jnp.sqrt((colours - flat) ** 2 + 0.01))

        return jax.vmap(jax.grad(loss))(colours, region)

    arrays = data.values(rng, (images, pixels, 3)), data.indices(rng, (images, pixels), regions)
    return written_over_ops(gradient, *arrays, split=[0, 1])


@program("random walks of 20 steps")
def walks(rng: Rng, nodes: int = 50_000, degree: int = 12, walkers: int = 16_384) -> Problem:
    def visits(ops: Any, neighbours: Array, starts: Array, turns: Array) -> Array:
        def step(at: Array, turn: Array) -> tuple[Array, Array]:
            return ops.at(neighbours)[at, turn].get(), at

        paths = lax.scan(step, starts, turns.T)[1]
        return ops.at(jnp.zeros(nodes))[paths].add(1.0)

    ids = data.indices(rng, (nodes, degree), nodes), data.indices(rng, (walkers,), nodes)
    return written_over_ops(visits, *ids, data.indices(rng, (walkers, 20), degree), split=[1, 2])


@program("messages along pairs of bonds, gradient")
def triplets(rng: Rng, bonds: int = 20_000, angles: int = 120_000, width: int = 24) -> Problem:
    def gradient(ops: Any, basis: Array, h: Array, angle: Array, into: Array, out: Array) -> Any:
        def loss(basis: Array, h: Array) -> Array:
            return jnp.tanh(
                ops.gather_segment_sum(h, into, out, bonds, weights=angle @ basis)
            ).sum()

        return jax.grad(loss, (0, 1))(basis, h)

    floats = weights(rng, 6, width), data.values(rng, (bonds, width)), data.values(rng, (angles, 6))
    ids = data.indices(rng, (angles,), bonds), data.indices(rng, (angles,), bonds, "sorted")
    return written_over_ops(gradient, *floats, *ids, split=[2, 3, 4])


@program("spreading labels, 6 steps")
def spreading(rng: Rng, nodes: int = 30_000, edges: int = 240_000, classes: int = 10) -> Problem:
    def spread(ops: Any, seeds: Array, is_known: Array, senders: Array, receivers: Array) -> Array:
        def step(_: int, labels: Array) -> Array:
            means = ops.gather_segment_reduce(labels, senders, receivers, nodes, "mean")
            return jnp.where(is_known, seeds, means)

        return lax.fori_loop(0, 6, step, ops.masked_fill(seeds, ~is_known, 0))

    given = data.values(rng, (nodes, classes)), data.mask(rng, (nodes, 1), 0.1)
    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    return written_over_ops(spread, *given, *ends, split=[2, 3])


@program("calibration error of each class")
def calibration(rng: Rng, samples: int = 60_000, classes: int = 20, bins: int = 15) -> Problem:
    def errors(ops: Any, odds: Array, labels: Array) -> Array:
        gaps = ops.at(odds)[jnp.arange(samples), labels].add(-1.0)
        place = (odds * bins).astype(jnp.int32)
        return jnp.abs(ops.scatter_add(jnp.zeros((bins, classes)), 0, place, gaps)).sum(0)

    odds = rng.random((samples, classes), np.float32) ** 4 * np.float32(0.99)
    return written_over_ops(errors, odds, data.indices(rng, (samples,), classes), split=[0, 1])


@program("normal equations of each user")
def normal_equations(rng: Rng, users: int = 4000, items: int = 9000, seen: int = 90_000) -> Problem:
    def systems(ops: Any, factors: Array, stars: Array, user: Array, item: Array) -> Any:
        rows = ops.index_select(factors, 0, item)
        products = ops.segment_sum(rows[:, :, None] * rows[:, None], user, users)
        return products, ops.segment_sum(rows * stars, user, users)

    floats = data.values(rng, (items, 6)), data.values(rng, (seen, 1))
    ids = data.indices(rng, (seen,), users, "zipf"), data.indices(rng, (seen,), items)
    return written_over_ops(systems, *floats, *ids, split=[1, 2, 3])


@program("words pooled from their pieces, gradient")
def word_pieces(rng: Rng, texts: int = 16, pieces: int = 256, width: int = 192) -> Problem:
    def gradient(ops: Any, states: Array, word: Array) -> Array:
        def loss(states: Array, word: Array) -> Array:
            return jnp.sum(ops.segment_max(states, word, pieces // 2, fill_value=0) ** 2)

        return jax.vmap(jax.grad(loss))(states, word)

    word = np.sort(data.indices(rng, (texts, pieces), pieces // 2))
    return written_over_ops(gradient, data.values(rng, (texts, pieces, width)), word, split=[0, 1])


@program("expression of each cell type, bf16")
def pseudobulk(rng: Rng, cells: int = 20_000, genes: int = 200, types: int = 36) -> Problem:
    def profiles(ops: Any, counts: Array, kind: Array) -> Array:
        return jnp.log1p(ops.segment_mean(counts * counts, kind, types))

    counts = data.values(rng, (cells, genes), jnp.bfloat16)
    return written_over_ops(profiles, counts, data.indices(rng, (cells,), types), split=[0, 1])
