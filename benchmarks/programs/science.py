"""Programs of chemistry, biology, signals and geometry."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("conjugate gradients, 6 steps")
def conjugate_gradients(rng: Rng, size: int = 60_000, entries: int = 540_000) -> Problem:
    def solved(ops: Any, b: Array, values: Array, columns: Array, rows: Array) -> Array:
        def step(_: int, state: Any) -> Any:
            x, r, p = state
            image = 8 * p + ops.gather_segment_sum(p, columns, rows, size, weights=values)
            length = r @ r / (p @ image)
            left = r - length * image
            return x + length * p, left, left + left @ left / (r @ r) * p

        return jax.lax.fori_loop(0, 6, step, (jnp.zeros(size), b, b))[0]

    rows = data.indices(rng, (entries,), size, "sorted")
    columns = (rows + data.indices(rng, (entries,), 2000)) % size
    floats = (data.values(rng, (n,)) for n in (size, entries))
    return written_over_ops(solved, *floats, columns, rows, split=[1, 2, 3])


@program("smoothing a mesh, gradient")
def mesh_smoothing(rng: Rng, vertices: int = 40_000, edges: int = 240_000) -> Problem:
    def gradient(ops: Any, at: Array, senders: Array, receivers: Array) -> Array:
        def roughness(at: Array) -> Array:
            return jnp.sum((ops.gather_segment_sum(at, senders, receivers, vertices) - 6 * at) ** 2)

        return jax.grad(roughness)(at)

    ends = (data.indices(rng, (edges,), vertices) for _ in range(2))
    return written_over_ops(gradient, data.values(rng, (vertices, 3)), *ends, split=[1, 2])


@program("stress of each crystal")
def virial(rng: Rng, pairs: int = 200_000, atoms: int = 12_000, crystals: int = 300) -> Problem:
    def stress(ops: Any, offsets: Array, forces: Array, atom: Array, crystal: Array) -> Array:
        products = (offsets[:, :, None] * forces[:, None]).reshape(pairs, 9)
        return ops.segment_sum(ops.segment_sum(products, atom, atoms), crystal, crystals)

    floats = (data.values(rng, (pairs, 3)) for _ in range(2))
    ids = data.indices(rng, (pairs,), atoms), data.indices(rng, (atoms,), crystals, "sorted")
    return written_over_ops(stress, *floats, *ids, split=[0, 1, 2])


@program("gene set scores, gradient")
def gene_sets(rng: Rng, cells: int = 256, genes: int = 4000, sets: int = 300) -> Problem:
    def gradient(ops: Any, counts: Array, members: Array) -> Array:
        def loss(counts: Array) -> Array:
            chosen = jnp.log1p(ops.index_select(counts, 1, members) ** 2)
            return jnp.sum(chosen.reshape(cells, sets, -1).mean(2) ** 2)

        return jax.grad(loss)(counts)

    arrays = data.values(rng, (cells, genes)), data.indices(rng, (30 * sets,), genes)
    return written_over_ops(gradient, *arrays, split=[0])


@program("overlap and add of audio frames")
def overlap_add(rng: Rng, clips: int = 8, frames: int = 400, length: int = 512) -> Problem:
    def joined(ops: Any, pieces: Array, starts: Array) -> Array:
        places = starts[:, None] + jnp.arange(length)
        silence = jnp.zeros((clips, 128 * frames + length))
        return ops.at(silence)[:, places].add(pieces * jnp.hanning(length))

    starts = 128 * np.arange(frames, dtype=np.int32)
    return written_over_ops(joined, data.values(rng, (clips, frames, length)), starts, split=[0])


@program("radial profile of a spectrum")
def radial_profile(rng: Rng, side: int = 1024) -> Problem:
    def profile(ops: Any, image: Array, centre: Array) -> Array:
        rows, columns = jnp.indices((side, side)) - centre[:, None, None]
        rings = jnp.hypot(rows, columns).astype(jnp.int32)
        return ops.segment_mean(image.ravel() ** 2, rings.ravel(), side)

    return written_over_ops(
        profile, data.values(rng, (side, side)), np.float32([500, 520]), split=[0]
    )


@program("energies of atoms by element, gradient")
def atomic_energies(rng: Rng, atoms: int = 30_000, molecules: int = 1200) -> Problem:
    def gradient(ops: Any, table: Array, h: Array, element: Array, molecule: Array) -> Array:
        def loss(table: Array) -> Array:
            energies = jnp.sum(jax.nn.silu(h * ops.index_select(table, 0, element)), 1)
            return jnp.mean(ops.segment_sum(energies, molecule, molecules) ** 2)

        return jax.grad(loss)(table)

    floats = weights(rng, 90, 48), data.values(rng, (atoms, 48))
    ids = data.indices(rng, (atoms,), 90, "zipf"), data.indices(rng, (atoms,), molecules, "sorted")
    return written_over_ops(gradient, *floats, *ids, split=[1, 2, 3])


@program("stochastic reactions, 16 steps", "donated")
def reactions(rng: Rng, runs: int = 8192, species: int = 40, kinds: int = 60) -> Problem:
    def simulated(ops: Any, counts: Array, changes: Array, chosen: Array) -> Array:
        def step(counts: Array, kind: Array) -> Any:
            counts += ops.index_select(changes, 0, kind)
            return ops.masked_fill(counts, counts < 0, 0), None

        return jax.lax.scan(step, counts, chosen.T)[0]

    counts, changes = data.indices(rng, (runs, species), 99), data.indices(rng, (kinds, species), 3)
    chosen = data.indices(rng, (runs, 16), kinds)
    return written_over_ops(simulated, counts, changes - 1, chosen, split=[0, 2])


@program("nearest surface point of each voxel")
def voxel_distances(rng: Rng, points: int = 400_000, side: int = 64) -> Problem:
    def nearest(ops: Any, at: Array) -> Array:
        cells = jnp.floor(at).astype(jnp.int32)
        distances = jnp.sum((at - cells - 0.5) ** 2, 1)
        return ops.at(jnp.ones((side,) * 3))[*cells.T].min(distances)

    return written_over_ops(nearest, rng.random((points, 3), np.float32) * (side - 1), split=[0])


@program("values at observed cells of a field, gradient")
def assimilation(rng: Rng, side: int = 768) -> Problem:
    mask = data.mask(rng, (side, side), 0.1, run=4)
    count = np.count_nonzero(mask)

    def gradient(ops: Any, field: Array, mask: Array, seen: Array) -> Array:
        def misfit(field: Array) -> Array:
            return jnp.sum((ops.at(field + jnp.roll(field, 1, 0))[mask].get(count) - seen) ** 2)

        return jax.grad(misfit)(field)

    return written_over_ops(
        gradient, data.values(rng, (side, side)), mask, data.values(rng, (count,))
    )
