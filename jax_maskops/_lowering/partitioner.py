"""Code for each shard of an Auto mesh, which is written once XLA has decided on the shardings.

jax.experimental.custom_partitioning does the same, but puts an address into the program, which is
then never found in the persistent compilation cache.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy, stablehlo
from jax.interpreters import mlir
from jaxlib import xla_client

from jax_maskops._lowering import edits
from jax_maskops._lowering.grid import Grid
from jax_maskops._lowering.sharding import Axes, Labels
from jax_maskops._lowering.site import Operand, Typed
from jax_maskops._shapes.layout import Shape

_TARGET = "maskops_divided"


@dataclasses.dataclass(frozen=True)
class Job:
    """The computation of one array. Its repr is the same in every process."""

    on_shard: Callable[..., Array]
    combine: str  # the StableHLO operation that joins the results of shards along summed labels
    axes: Axes = dataclasses.field(repr=False)  # those of `on_shard`
    devices: int


# By the key in their call, with their operands' shapes, which the call has without broadcast axes.
_jobs: dict[bytes, tuple[Job, Sequence[Shape]]] = {}


def emit(job: Job, whole: Sequence[Operand], result: Typed) -> ir.Value:
    """A call that stands for the job until XLA partitions the program."""
    operands = tuple(jax.ShapeDtypeStruct(own.compact_shape, own.dtype) for own in whole)
    key = _registered(job, tuple(own.shape for own in whole), operands)
    values = [
        stablehlo.slice(own.value, [0] * len(own.shape), own.compact_shape, [1] * len(own.shape))
        for own in whole
    ]
    tensor = ir.RankedTensorType.get(result.shape, mlir.dtype_to_ir_type(result.dtype))
    call = stablehlo.CustomCallOp([tensor], values, _TARGET, backend_config=ir.StringAttr.get(key))
    call.attributes["sdy.sharding_rule"] = _rule(job.axes, [*operands, result])
    return call.result


@functools.cache
def _registered(job: Job, whole: tuple[Shape, ...], operands: tuple[Typed, ...]) -> str:
    """The job's key. A cached program must not outlive a change to the code that it stands for."""
    code = _module(job, whole, operands, Grid(job.devices))
    key = hashlib.sha256(f"{job}{whole}{code}".encode()).hexdigest()
    _jobs[key.encode()] = job, whole
    return key


def _rule(axes: Axes, arrays: Sequence[Typed]) -> ir.Attribute:
    """Lets shardings spread between the axes that share a label."""
    factors: dict[tuple[Hashable, int], int] = {}

    def mapping(labels: Labels, array: Typed) -> ir.Attribute:
        axes = zip(labels, array.shape, strict=True)
        numbers = [factors.setdefault(axis, len(factors)) for axis in axes]
        return sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([number]) for number in numbers])

    *operands, result = map(mapping, [*axes.operands, *axes.results], arrays)
    sizes = [size for _, size in factors]
    return sdy.OpShardingRuleAttr.get(sizes, operands, [result], is_custom=True)


def _partition(shapes: Any, shardings: Any, result: Any, _wanted: Any, key: bytes) -> Any:
    """XLA moves the operands to the shardings that this returns, and the result from its own."""
    job, whole = _jobs[key]
    operands = [jax.ShapeDtypeStruct(own.dimensions(), own.numpy_dtype()) for own in shapes]
    grid = Grid.following(job.devices, job.axes, operands, shardings)
    needed = list(map(grid.sharding, job.axes.operands, (own.shape for own in operands)))
    code = mlir.module_to_bytecode(_module(job, whole, operands, grid))
    return code, needed, grid.sharding(job.axes.results[0], result.dimensions())


def _module(job: Job, whole: Sequence[Shape], operands: Sequence[Typed], grid: Grid) -> ir.Module:
    """What each device runs."""
    shapes = list(map(grid.shard_shape, job.axes.operands, whole))
    passed = [
        jax.ShapeDtypeStruct(grid.shard_shape(labels, own.shape), own.dtype)
        for labels, own in zip(job.axes.operands, operands, strict=True)
    ]

    def on_shard(*arrays: Array) -> Array:
        pairs = zip(arrays, shapes, strict=True)
        return job.on_shard(*(lax.broadcast_in_dim(a, shape, range(a.ndim)) for a, shape in pairs))

    with jax.core.eval_context(), jax.set_mesh(None), jax.enable_x64(True):
        traced = jax.jit(on_shard, keep_unused=True).trace(*passed)
        module: Any = traced.lower(lowering_platforms=("cpu",)).compiler_ir()
    if (groups := grid.groups(job.axes.summed)).shape[1] > 1:
        with module.context, ir.Location.unknown():
            module = ir.Module.parse(str(module))  # JAX's own is cached
            edits.reduce_result(ir.SymbolTable(module.operation)["main"], job.combine, groups)
    return module


xla_client.register_custom_call_partitioner(
    _TARGET, lambda own, *_: own, _partition, lambda *_: None
)
