"""Points, meshes and grids in three dimensions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, written_over_ops


@program("thinning a point cloud by voxels")
def thinning(rng: Rng, points: int = 400_000, side: int = 48) -> Problem:
    def centres(ops: Any, at: Array) -> Array:
        x, y, z = jnp.floor(at).astype(jnp.int32).T
        return ops.segment_mean(at, (x * side + y) * side + z, side**3)

    return written_over_ops(centres, rng.random((points, 3), np.float32) * (side - 1), split=[0])


@program("skinning a mesh, gradient")
def skinning(rng: Rng, vertices: int = 40_000, bones: int = 55) -> Problem:
    def gradient(ops: Any, poses: Array, rest: Array, shares: Array, bound_to: Array) -> Array:
        def loss(poses: Array) -> Array:
            blend = (ops.at(poses)[bound_to].get() * shares[..., None, None]).sum(1)
            return jnp.mean((blend * rest[:, None]).sum(-1) ** 2)

        return jax.grad(loss)(poses)

    floats = (data.values(rng, shape) for shape in ((bones, 3, 4), (vertices, 4), (vertices, 4)))
    return written_over_ops(
        gradient, *floats, data.indices(rng, (vertices, 4), bones), split=[1, 2, 3]
    )


@program("splats blended in each tile, gradient")
def splats(rng: Rng, count: int = 50_000, tiles: int = 1024, depth: int = 128) -> Problem:
    def gradient(ops: Any, splats: Array, lists: Array) -> Array:
        def loss(splats: Array) -> Array:
            own = ops.at(splats)[lists].get()
            opacity = jax.nn.sigmoid(own[..., 0]) * jnp.exp(-jnp.sum(own[..., 1:6] ** 2, -1))
            light = opacity * jnp.exp(-jnp.cumsum(opacity, 1))
            return jnp.mean((light[..., None] * own[..., 6:]).sum(1) ** 2)

        return jax.grad(loss)(splats)

    arrays = data.values(rng, (count, 9)), data.indices(rng, (tiles, depth), count)
    return written_over_ops(gradient, *arrays, split=[1])


@program("momentum to a grid and back")
def material_points(rng: Rng, points: int = 30_000, side: int = 40) -> Problem:
    def velocities(ops: Any, at: Array, speed: Array) -> Array:
        cells = at.astype(jnp.int32)[:, None] + np.indices((3, 3, 3)).reshape(3, -1).T
        shares = jnp.exp(-jnp.sum((cells - at[:, None] - 0.5) ** 2, -1, keepdims=True))
        index = tuple(jnp.unstack(cells, axis=-1))
        carried = shares * jnp.pad(speed, ((0, 0), (0, 1)), constant_values=1)[:, None]
        grid = ops.at(jnp.zeros((side, side, side, 4)))[index].add(carried)
        return (shares * ops.at(grid[..., :3] / (grid[..., 3:] + 1e-3))[index].get()).sum(1)

    at = rng.random((points, 3), np.float32) * (side - 3)
    return written_over_ops(velocities, at, data.values(rng, (points, 3)), split=[0, 1])


@program("boxes around 40 objects, gradient")
def bounding_boxes(rng: Rng, points: int = 300_000, objects: int = 40) -> Problem:
    def gradient(ops: Any, at: Array, owners: Array) -> Any:
        def volume(at: Array) -> Array:
            sides = ops.segment_max(at, owners, objects) - ops.segment_min(at, owners, objects)
            return sides.prod(1).sum()

        return jax.value_and_grad(volume)(at)

    arrays = data.values(rng, (points, 3)), data.indices(rng, (points,), objects, "sorted")
    return written_over_ops(gradient, *arrays, split=[0, 1])
