"""Turns a description of a kernel into a JAX primitive that works under every transformation.

This is the only module that uses jax.interpreters.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.core.primitives import while_p
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh
from jax.typing import ArrayLike, DTypeLike

from jax_maskops import _dtypes
from jax_maskops._lowering import sharding
from jax_maskops._lowering.loops import with_checks_moved_out
from jax_maskops._lowering.place import loop_steps
from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Operand, Site
from jax_maskops._lowering.uses import Uses
from jax_maskops._primitives.routing import choice

Result = jax.ShapeDtypeStruct
Context = Any  # mlir.LoweringRuleContext, whose abstract values are all arrays here
ByName = dict[str, Array]  # tangents or cotangents, by their operand's name; the others are zero
# (kernel, tangents, operands...) -> the results, and the first one's tangent
Rule = Callable[..., tuple[list[Array], Array | None]]


class KernelOptions(TypedDict):
    """What a kernel passes on to those that it is composed of."""

    implementation: str | None
    deterministic: bool
    checked: bool
    eager: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kernel:
    """An operation and its static parameters. Subclassing registers a primitive for it.

    The parameters of a subclass's `plain` name its operands. Its other methods take the same ones.
    """

    implementation: str | None = None
    deterministic: bool = False
    checked: bool = False  # a bad index fails the program, so what is done with one does not matter
    eager: bool = False  # it is called outside any program, so there is nothing to fuse with
    # Replaces `tangent`. A jax.custom_jvp would hide the operands' origins from the lowering.
    rule: Rule | None = dataclasses.field(default=None, repr=False)

    name: ClassVar[str]
    primitive: ClassVar[Primitive]
    operand_names: ClassVar[tuple[str, ...]]  # the last may stand for several
    linear: ClassVar[tuple[str, ...]] = ()  # the operands that it is jointly linear in
    keeps_token: ClassVar[bool] = False  # vmap leaves it a scalar, so the check finds its reader

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.name, cls.primitive = name, _define(name)
            _self, _site, *names = inspect.signature(cls.plain).parameters
            cls.operand_names = tuple(names)

    @property
    def options(self) -> KernelOptions:
        return KernelOptions(
            implementation=self.implementation,
            deterministic=self.deterministic,
            checked=self.checked,
            eager=self.eager,
        )

    @property
    def per_shard(self) -> bool:
        """Whether Explicit axes may run it in a shard_map."""
        return True

    def __call__(self, *operands: Array) -> Array:
        return self.bind(*operands)[0]

    def bind(self, *operands: Array) -> list[Array]:
        return self.primitive.bind(*_varying_together(self._aligned(*operands)), kernel=self)

    def named[T](self, values: Sequence[T]) -> list[tuple[str, T]]:
        """One value for each operand, beside that operand's name."""
        last = len(self.operand_names) - 1
        return [(self.operand_names[min(at, last)], value) for at, value in enumerate(values)]

    def _aligned(self, *operands: Array) -> Sequence[Array]:
        """The operands, split alike over any Explicit axes, as derivative rules then find them."""
        avals = [jax.typeof(operand) for operand in operands]
        if not (mesh := sharding.explicit_mesh(avals)):
            return operands
        division = sharding.divide(mesh, self.axes(*avals), avals)
        return list(map(_resharded, operands, division.operands))

    # A subclass gives the following methods its operands' names and types.

    def results(self, *avals: Any, **_: Any) -> list[Result]:
        raise NotImplementedError

    def axes(self, *avals: Any, **_: Any) -> Axes:
        raise NotImplementedError

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        """Emits the native or the plain form."""
        return _lower(ctx, *values, kernel=self)

    def native(self, site: Site, *operands: Any, **_: Any) -> list[Array]:
        raise NotImplementedError

    def plain(self, site: Site, *operands: Any, **_: Any) -> list[Array]:
        raise NotImplementedError

    def mapped_at(self, batch: "Batch", operands: Sequence[Array]) -> tuple[list[Array], int]:
        """The results under vmap, and their mapped axis."""
        return self.batched(batch, *batch.moved(self, operands, lambda name: 0)), 0

    def batched(self, batch: "Batch", *operands: Any, **_: Any) -> list[Array]:
        """Every operand has a new first axis, of length 1 unless mapped; so must every result."""
        raise NotImplementedError

    def summed(self, mesh_axes: tuple[str, ...], *operands: Any, **_: Any) -> list[Array]:
        """The whole result, from one shard of operands that are split along summed labels."""
        raise NotImplementedError

    def tangent(self, tangents: ByName, *operands: Any, **_: Any) -> Array | None:
        """The first result's tangent."""
        if tangents.keys().isdisjoint(self.linear):
            return None
        moving = {
            name: jnp.zeros_like(a) for name, a in self.named(operands) if name in self.linear
        }
        moving |= {name: tangents[name] for name in moving if name in tangents}
        return self(*(moving.get(name, operand) for name, operand in self.named(operands)))

    def transpose(self, cotangent: Array, wanted: set[str], *operands: Any, **_: Any) -> ByName:
        """Cotangents of the wanted operands, which are given as abstract values.

        One that is larger than its operand is summed along the broadcast axes.
        """
        raise NotImplementedError


def _varying_together(operands: Sequence[Array]) -> list[Array]:
    """Under shard_map, marks each operand as varying wherever one of them does.

    The mark's transpose is the sum that a replicated operand's gradient needs.
    """
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    union = frozenset().union(*varying)
    return [
        operand if own == union else lax.pcast(operand, tuple(sorted(union - own)), to="varying")
        for operand, own in zip(operands, varying, strict=True)
    ]


def shaped_like(cotangent: Array, aval: Aval) -> Array:
    """A cotangent summed and resharded to its operand's type."""
    pairs = enumerate(zip(cotangent.shape, aval.shape, strict=True))
    if axes := tuple(axis for axis, (size, wanted) in pairs if size != wanted):
        wide = _dtypes.arithmetic(cotangent.dtype)
        cotangent = jnp.sum(cotangent.astype(wide), axes, keepdims=True).astype(aval.dtype)
    return sharded_like(cotangent, aval)


def sharded_like(array: Array, aval: Aval) -> Array:
    """The array, split over any Explicit axes as one of its shape is."""
    mesh = sharding.explicit_mesh([aval, jax.typeof(array)])
    return _resharded(array, jax.NamedSharding(mesh, aval.sharding.spec)) if mesh else array


def _resharded(array: Array, where: jax.NamedSharding) -> Array:
    same = jax.typeof(array).sharding.spec == where.spec
    return array if same else jax.sharding.reshard(array, where)


def broadcast(operand: Array, shape: Sequence[int], like: Array | None = None) -> Array:
    """To a shape of the same rank.

    Axes that grow are split over Explicit axes as in `like`, or their gradient would be gathered.
    """
    where = None if like is None else sharding.grown(jax.typeof(operand), shape, jax.typeof(like))
    return lax.broadcast_in_dim(operand, shape, range(len(shape)), out_sharding=where)


class Batch(NamedTuple):
    """The axis that vmap maps."""

    dims: Sequence[int | None]  # where each operand has it
    mapped: set[str]  # the names of the operands that have it
    example: Array  # one of them, with that axis first

    @property
    def size(self) -> int:
        return self.example.shape[0]

    def moved(
        self, kernel: Kernel, operands: Sequence[Array], axis_of: Callable[[str], int]
    ) -> list[Array]:
        """Each operand with this axis where its name says, and of length 1 unless it is mapped."""
        found = []
        for (name, operand), dim in zip(kernel.named(operands), self.dims, strict=True):
            if dim is not None:
                operand = jnp.moveaxis(operand, dim, axis_of(name))
            elif not (name == "token" and kernel.keeps_token):
                operand = lax.expand_dims(operand, (axis_of(name),))
            found.append(operand)
        return found

    def stretched(self, operand: Array) -> Array:
        """Broadcast along a first axis of length 1."""
        return broadcast(operand, (self.size, *operand.shape[1:]), self.example)


def constant(value: ArrayLike, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """A full array, which kernels read as one element."""
    return lax.full(shape, value, dtype)


def constant_like(value: ArrayLike, aval: Aval, dtype: DTypeLike | None = None) -> Array:
    """The same, split over any Explicit axes as an array of that type is."""
    where = aval.sharding if sharding.explicit_mesh([aval]) else None
    return lax.full(aval.shape, value, aval.dtype if dtype is None else dtype, sharding=where)


def one_token(tokens: Array) -> Array:
    """A batch of tokens as one. A check's is never mapped, but control flow can make it so."""
    if not tokens.ndim:
        return tokens
    return lax.squeeze(tokens, (0,)) if tokens.shape == (1,) else jnp.any(tokens)


@contextlib.contextmanager
def own_settings(x64: bool = True) -> Iterator[None]:
    """Lowerings choose their own dtypes, so the user's restrictions do not apply to them."""
    with (
        jax.enable_x64(x64 or jax.enable_x64.value),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def _abstract(*avals: Aval, kernel: Kernel) -> list[Aval]:
    results = kernel.results(*avals)
    if mesh := sharding.explicit_mesh(avals):
        shardings = sharding.divide(mesh, kernel.axes(*avals), avals).results
    else:
        mesh = next((aval.sharding.mesh for aval in avals if not aval.sharding.mesh.empty), None)
        whole = mesh and jax.NamedSharding(mesh, jax.P())
        shardings = [whole] * len(results)  # type: ignore[list-item]
    varying = avals[0].manual_axis_type
    return [
        jax.core.ShapedArray(result.shape, result.dtype, sharding=where, manual_axis_type=varying)
        for result, where in zip(results, shardings, strict=True)
    ]


@functools.partial(jax.jit, static_argnums=0)
def _compiled(kernel: Kernel, *operands: Array) -> list[Array]:
    return kernel.bind(*operands)


def _evaluate(*operands: Array, kernel: Kernel) -> list[Array]:
    # Each of these would have jit evaluate the primitive again, without end.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return _compiled(kernel, *operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, kernel: Kernel) -> Any:
    known = {
        name: tangent
        for name, tangent in kernel.named(tangents)
        if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
    }
    if not known:
        results, tangent = kernel.bind(*primals), None
    elif kernel.rule:
        results, tangent = kernel.rule(kernel, known, *primals)
    else:
        results, tangent = kernel.bind(*primals), kernel.tangent(known, *primals)
    found: list[Any] = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if tangent is not None:
        found[0] = shaped_like(tangent, jax.typeof(results[0]))
    return results, found


def _transpose(cotangents: Sequence[Any], *operands: Any, kernel: Kernel) -> list[Array | None]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(operands)
    wanted = {name for name, own in kernel.named(operands) if ad.is_undefined_primal(own)}
    known = [own.aval if ad.is_undefined_primal(own) else own for own in operands]
    found = kernel.transpose(jnp.asarray(cotangents[0]), wanted, *known)
    return [shaped_like(found[n], own) if n in wanted else None for n, own in kernel.named(known)]


def _batch(operands: Sequence[Array], dims: Sequence[int | None], *, kernel: Kernel) -> Any:
    mapped = {name for name, dim in kernel.named(dims) if dim is not None}
    if not mapped:
        results = kernel.bind(*operands)
        return results, [None] * len(results)
    pairs = zip(operands, dims, strict=True)
    example = next(jnp.moveaxis(own, dim, 0) for own, dim in pairs if dim is not None)
    results, axis = kernel.mapped_at(Batch(dims, mapped, example), operands)
    return results, [axis if result.ndim else None for result in results]


def _on_explicit_mesh(kernel: Kernel, mesh: AbstractMesh, avals: Sequence[Aval]) -> Callable:
    division = sharding.divide(mesh, kernel.axes(*avals), avals)

    def on_shard(*operands: Array) -> list[Array]:
        if division.summed_over:
            return kernel.summed(division.summed_over, *operands)
        return kernel.bind(*operands)

    def divided(*operands: Array) -> list[Array]:
        with jax.sharding.use_abstract_mesh(mesh):
            operands = tuple(map(_resharded, operands, division.operands))
            if division.splits_coupled_axis or not kernel.per_shard:
                return jax.sharding.auto_axes(
                    kernel.bind, axes=mesh.explicit_axes, out_sharding=division.results
                )(*operands)
            return jax.shard_map(
                on_shard,
                axis_names=set(mesh.explicit_axes),
                in_specs=tuple(where.spec for where in division.operands),
                out_specs=[where.spec for where in division.results],
                check_vma=False,
            )(*operands)

    return divided


def _site(platform: str, ctx: Context, values: Sequence[ir.Value]) -> Site:
    context = ctx.module_context.axis_context
    mesh, manual_axes = None, frozenset[str]()
    if isinstance(context, mlir.SPMDAxisContext):
        mesh = jax.sharding.get_abstract_mesh()
        manual_axes = frozenset(mesh.manual_axes)
    elif context.num_devices > 1:
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.empty:
            auto = (jax.sharding.AxisType.Auto,)
            mesh = context.abstract_mesh or AbstractMesh((context.num_devices,), ("all",), auto)
    pairs = zip(ctx.avals_in, values, strict=True)
    operands = [Operand(aval.shape, aval.dtype, value) for aval, value in pairs]
    module = ctx.module_context
    is_own = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    around = Uses(ctx), loop_steps(ctx), is_own
    return Site(platform, operands, ctx.avals_out, mesh, manual_axes, *around)


def cpu_site(ctx: Context, values: Sequence[ir.Value], explicit: bool = False) -> Site | None:
    """The site, if the program is for the CPU alone. Operands may have Explicit axes on request."""
    if tuple(ctx.platforms or ctx.module_context.platforms) != ("cpu",):
        return None
    is_allowed = explicit or not sharding.explicit_mesh(ctx.avals_in)
    return _site("cpu", ctx, values) if is_allowed else None


def _lower(ctx: Context, *values: ir.Value, kernel: Kernel) -> Sequence[ir.Value]:
    platforms = ctx.platforms or ctx.module_context.platforms

    def on_platform(platform: str, *operands: Array) -> list[Array]:
        site = dataclasses.replace(_site(platform, ctx, values), arrays=operands)
        native = choice.uses_kernel(kernel, site)
        return (kernel.native if native else kernel.plain)(site, *operands)

    @own_settings()
    def lowered(*operands: Array) -> list[Array]:
        if all(0 in aval.shape for aval in ctx.avals_out):
            return [constant(0, aval.shape, aval.dtype) for aval in ctx.avals_out]
        if mesh := sharding.explicit_mesh(ctx.avals_in):
            return _on_explicit_mesh(kernel, mesh, ctx.avals_in)(*operands)
        if len(platforms) == 1:
            return on_platform(platforms[0], *operands)
        branches = {platform: functools.partial(on_platform, platform) for platform in platforms}
        return lax.platform_dependent(*operands, **branches)

    # JAX's own rules need the same settings for 64-bit data or sizes. But x64 would change the type
    # of symbolic sizes, and give every loop a counter that a TPU must emulate.
    avals = (*ctx.avals_in, *ctx.avals_out)
    is_wide = not ctx.dim_var_values and (
        "tpu" not in platforms or any(_is_64_bit(a) for a in avals)
    )
    with own_settings(x64=is_wide):
        return lower_function(lowered, ctx, *values)


def lower_function(function: Callable, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
    """Emits a function of the operands that gives a list of arrays."""
    return mlir.lower_fun(function, multiple_results=True)(ctx, *values)


def _is_64_bit(aval: Aval) -> bool:
    bytes_per_number = aval.dtype.itemsize // (2 if aval.dtype.kind == "c" else 1)
    return bytes_per_number == 8 or aval.size > _dtypes.INT32_MAX


def _define(name: str) -> Primitive:
    primitive = Primitive(f"maskops_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(_abstract)
    primitive.def_impl(_evaluate)
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    batching.primitive_batchers[primitive] = _batch
    # Not cached: the rule looks at where its operands come from.
    mlir.register_lowering(
        primitive, lambda ctx, *values, kernel: kernel.lower(ctx, *values), cacheable=False
    )
    return primitive


def wrap_lowering(primitive: Primitive, wrapper: Callable[..., Any]) -> None:
    """Has one of JAX's own primitives lowered by `wrapper(its rule, ctx, ...)`, at each use."""
    rule = functools.partial(wrapper, mlir._lowerings[primitive].rule)
    mlir.register_lowering(primitive, rule, cacheable=False)


# Only the rule that lowers a loop can change what the loop carries.
wrap_lowering(while_p, with_checks_moved_out)
