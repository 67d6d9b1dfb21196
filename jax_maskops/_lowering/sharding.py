"""How primitives divide over the Explicit axes of a mesh, from labels on their operands' axes."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Aval = jax.core.ShapedArray
Labels = tuple[Hashable, ...]


class Axes(NamedTuple):
    """A label for each axis of each operand and result; axes with one label split alike.

    Each shard is then a problem of its own, except along `summed` labels, where the shards' results
    add up, and along `coupled` ones, which a kernel cannot split. A `retained` label is a coupled
    one that stays split even over a mesh axis that another operand uses too.
    """

    operands: Sequence[Labels]
    results: Sequence[Labels]
    summed: frozenset[Hashable] = frozenset()
    coupled: frozenset[Hashable] = frozenset()
    retained: frozenset[Hashable] = frozenset()


class Division(NamedTuple):
    mesh: AbstractMesh
    operands: list[NamedSharding]
    results: list[NamedSharding]
    summed_over: tuple[str, ...]
    splits_coupled_axis: bool


def explicit_mesh(avals: Sequence[Aval]) -> AbstractMesh | None:
    return next((aval.sharding.mesh for aval in avals if aval.sharding.mesh.explicit_axes), None)


def automatic_devices(mesh: AbstractMesh | None, manual_axes: frozenset[str]) -> int:
    """How many devices XLA may divide an array between."""
    sizes = {} if mesh is None else mesh.shape
    return math.prod(size for axis, size in sizes.items() if axis not in manual_axes)


def propagated_forward_only(value: ir.Value) -> ir.Value:
    """The value, behind a barrier that keeps its users' shardings from spreading back to it."""
    if not jax.config.values.get("jax_use_shardy_partitioner", True):
        return value
    return sdy.PropagationBarrierOp(value, sdy.PropagationDirection.FORWARD).result


def grown(aval: Aval, shape: Sequence[int], like: Aval) -> NamedSharding | None:
    """The sharding of a broadcast whose new axes split as `like`'s do, where mesh axes are free."""
    if not (mesh := explicit_mesh([like])):
        return None
    spec = list(aval.sharding.spec)
    taken = {name for entry in spec for name in _names(entry)}
    for axis, (size, entry) in enumerate(zip(shape, like.sharding.spec, strict=False)):
        if aval.shape[axis] != size and taken.isdisjoint(_names(entry)):
            spec[axis] = entry
    return NamedSharding(mesh, PartitionSpec(*spec))


def _names(entry: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (entry,) if isinstance(entry, str) else entry or ()


def divides(mesh: AbstractMesh, entry: str | tuple[str, ...] | None, size: int) -> bool:
    """Whether an axis of this size can be split as an entry of a PartitionSpec says."""
    return size % math.prod(mesh.shape[name] for name in _names(entry)) == 0


def divide(mesh: AbstractMesh, axes: Axes, avals: Sequence[Aval]) -> Division:
    """Gives each mesh axis to one label: the first that an operand splits over it.

    Labels that the results have are served before the others.
    """
    claims = [
        (label, _names(entry), size)
        for aval, labels in zip(avals, axes.operands, strict=True)
        for label, entry, size in zip(labels, aval.sharding.spec, aval.shape, strict=True)
        if entry is not None and size != 1
    ]
    in_results = {label for labels in axes.results for label in labels}
    split: dict[Hashable, tuple[str, ...]] = {}

    def neighbours(label: Hashable) -> set[Hashable]:
        return {other for labels in axes.operands if label in labels for other in labels}

    for label, names, _ in sorted(claims, key=lambda claim: claim[0] not in in_results):
        rivals = split.keys() & (neighbours(label) if label in axes.retained else split.keys())
        if label not in split and not any(set(names) & set(split[rival]) for rival in rivals):
            split[label] = names

    def sharding(labels: Labels, shape: Sequence[int | None]) -> NamedSharding:
        pairs = zip(labels, shape, strict=True)
        return NamedSharding(
            mesh, PartitionSpec(*(None if size == 1 else split.get(at) for at, size in pairs))
        )

    return Division(
        mesh,
        [sharding(at, aval.shape) for at, aval in zip(axes.operands, avals, strict=True)],
        [sharding(labels, [None] * len(labels)) for labels in axes.results],
        tuple(name for label, names in split.items() if label in axes.summed for name in names),
        not axes.coupled.isdisjoint(split),
    )
