"""Runs a kernel on each shard of an Auto mesh, however XLA turns out to split its operands."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
from jax import Array
from jax.extend.mlir import ir

from jax_maskops._lowering import partitioner
from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Operand, Site
from jax_maskops._primitives.kernel import Context, Kernel, Result


def on_each_shard(
    site: Site, on_shard: Callable[..., Array], axes: Axes, combine: str, *operands: Array
) -> Array:
    """`on_shard(*operands)`, with the arguments of a `partitioner.Job`."""
    axes = axes._replace(operands=tuple(axes.operands), results=tuple(axes.results))
    job = partitioner.Job(on_shard, combine, axes, site.devices)
    result = jax.eval_shape(on_shard, *operands)
    return _Divided(job, Result(result.shape, result.dtype))(*operands)


@dataclasses.dataclass(frozen=True)
class _Divided(Kernel, name="divided"):
    job: partitioner.Job
    result: Result

    def results(self, *avals: Aval) -> list[Result]:
        return [self.result]

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        pairs = zip(ctx.avals_in, values, strict=True)
        operands = [Operand(aval.shape, aval.dtype, value) for aval, value in pairs]
        return [partitioner.emit(self.job, operands, self.result)]
