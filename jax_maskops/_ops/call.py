"""What a public function's body has while it is traced: its options, and checked addresses."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._gradients.reductions import reduce_into
from jax_maskops._ops.options import Options
from jax_maskops._primitives.check import UNCHECKED, Check
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import KernelOptions, constant
from jax_maskops._primitives.masked import Fill
from jax_maskops._primitives.ordering import with_ordering
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes import rules
from jax_maskops._shapes.layout import Layout, Shape, index_bounds

_REDUCTIONS = {name: name for name in ("sum", "prod", "mean", "amax", "amin")}
_REDUCTIONS |= {"add": "sum", "mul": "prod", "multiply": "prod"}


def index_range(argument: str, axis: int, size: int, wrap: bool = False) -> Range:
    where = "" if argument == "index" else f" in {argument}"
    message = f"index {{}}{where} is out of range for axis {axis} with size {size}"
    hint = '. If it is meant as padding, mode="drop" treats it so'
    return Range(*index_bounds(size, wrap), message, hint)


class Requirement(NamedTuple):
    """Bounds on the values of one of a call's arrays, or on how many cells it selects if a mask."""

    argument: int
    low: int
    high: int


class Call:
    """One call of a public function, while it is traced.

    `met` has the requirements that the caller's concrete arguments are known to meet. The call is
    `eager` if it is not part of a larger program.
    """

    def __init__(
        self,
        name: str,
        options: Options,
        arguments: Sequence[Any],
        met: frozenset[Requirement],
        eager: bool,
    ):
        self.name, self.options, self._met, self._eager = name, options, met, eager
        self.key_dtype: Any = None  # x's own, while its keys are handled as integers
        self.tokens: list[Array] = []
        self.requirements: list[Requirement] = []
        self._arguments = list(enumerate(arguments))  # and those that `reshaped` makes of them

    @property
    def kernel_options(self) -> KernelOptions:
        return KernelOptions(
            implementation=self.options.implementation,
            deterministic=self.options.deterministic,
            checked=self.options.raises,
            eager=self._eager,
        )

    def reshaped(self, argument: Array, shape: Shape) -> Array:
        """`with_shape` of an index or a mask, which can still be traced back to its argument."""
        result = with_shape(argument, shape)
        self._arguments += [(at, result) for at, own in self._arguments if own is argument]
        return result

    def is_known_within(self, array: Array, low: int, high: int) -> bool:
        """Whether the array is a concrete argument that meets these bounds."""
        at = next((at for at, own in self._arguments if own is array), None)
        if at is None or not (isinstance(low, int) and isinstance(high, int)):
            return False
        self.requirements.append(Requirement(at, low, high))
        return self.requirements[-1] in self._met

    def check(self, values: Sequence[Array], ranges: Sequence[Range]) -> Any:
        """A token for the kernels that rely on each array being in its range."""
        if not self.options.checks:
            return UNCHECKED
        needed = [
            (array, self._named(limits))
            for array, limits in zip(values, ranges, strict=True)
            if 0 not in array.shape and not self.is_known_within(array, limits.low, limits.high)
        ]
        if not needed:
            return UNCHECKED
        values, ranges = zip(*needed, strict=True)
        self.tokens.append(Check(tuple(ranges), self.options.slot)(*values))
        return self.tokens[-1]

    def within(self, indices: Sequence[Array], ranges: Sequence[Range]) -> tuple[Any, list[Array]]:
        """`check`'s token, and the indices, which mode="clip" moves into their ranges."""
        if self.options.mode == "clip":
            return UNCHECKED, [
                clipped(i, r.low, r.high) for i, r in zip(indices, ranges, strict=True)
            ]
        return self.check(indices, ranges), list(indices)

    def _named(self, limits: Range) -> Range:
        """With the function's name. No value fits an empty range, so that error need not wait."""
        limits = limits._replace(message=f"{self.name}: {limits.message}")
        if limits.high + 1 != limits.low:
            return limits
        if self.options.raises:
            raise IndexError(limits.without_value().message)
        return limits.without_value()

    def address(
        self,
        layout: Layout,
        x_shape: Shape,
        indices: Sequence[Array],
        argument: str = "index",
        axes: Sequence[int] | None = None,
        padded: Collection[int] = (),
        ordering: Array | None = None,
    ) -> "Address":
        """Checks each index against its own axis. `axes` renumbers those in messages.

        The indices at the positions `padded` are the package's own, and are left as they are.
        So is one that comes with an `ordering`.
        """
        padded = padded if ordering is None else [0]
        shown = list(zip(layout.indexed_axes, axes or layout.indexed_axes, strict=True))
        ranges = {
            at: index_range(argument, name, x_shape[axis], layout.wrap)
            for at, (axis, name) in enumerate(shown)
            if at not in padded
        }
        token, inside = self.within([indices[at] for at in ranges], list(ranges.values()))
        found = dict(enumerate(indices)) | dict(zip(ranges, inside, strict=True))
        options = self.kernel_options
        options["checked"] = not padded and (self.options.raises or self.options.mode == "clip")
        ordering = ordering if layout.indexed_axes == (0,) else None
        return Address(Gather(layout, **options), token, list(found.values()), ordering)

    def read(self, address: "Address", x: Array, fill: Array | None = None) -> Array:
        """With `fill` where an index is dropped. The default is 0, or JAX's under mode="fill"."""
        result, fill = address.read(x), self.fill(fill, x.dtype)
        if fill is None or address.gather.checked or not address.indices:
            return result
        rows = address.gather.layout.per_row(x.shape, [index.shape for index in address.indices])
        return self.fill_where(result, ~address.read(constant(True, rows, np.bool_)), fill)

    def fill(self, given: Array | None, dtype: np.dtype) -> Array | None:
        """What a read gives where there is nothing, or None for the zero that kernels write."""
        is_jax_default = given is None and self.options.mode == "fill"
        return jnp.asarray(_dtypes.missing(dtype)) if is_jax_default else given

    def fill_where(self, x: Array, mask: Array, value: Array) -> Array:
        value = with_shape(value, rules.aligned(self.name, "value", value.shape, x.shape))
        return Fill(**self.kernel_options)(x, mask, value.astype(x.dtype))

    def reduction(
        self, reduce: Any, dtype: np.dtype, overwrite: Sequence[Any] = (), without: str = ""
    ) -> str:
        """The canonical name. `overwrite` lists the function's spellings of "assign"."""
        if reduce in overwrite:
            return "assign"
        spellings = [name for name, canonical in _REDUCTIONS.items() if canonical != without]
        if reduce not in spellings:
            expected = ", ".join(map(repr, [*overwrite, *spellings]))
            raise ValueError(f"{self.name}: reduce is {reduce!r}; expected one of {expected}")
        reduce = _REDUCTIONS[reduce]
        lacking = {"b": ["mean"], "c": ["amax", "amin"]}.get(_dtypes.kind(dtype), [])
        self.require_arithmetic(f"reduction {reduce!r}", dtype, reduce not in lacking)
        return reduce

    def require_arithmetic(self, operation: str, dtype: np.dtype, is_defined: bool = True) -> None:
        dtype = self.key_dtype or dtype
        if not is_defined or _dtypes.only_moves(dtype):
            raise TypeError(f"{self.name}: dtype {dtype} has no {operation}")


@dataclasses.dataclass
class Address:
    """Checked indices, ready to read or write with."""

    gather: Gather
    token: Array
    indices: Sequence[Array]
    ordering: Array | None = None

    def update_shape(self, x: Array) -> Shape:
        return self.gather.layout.update_shape(x.shape, [index.shape for index in self.indices])

    def only(self, kept: Array, x_shape: Shape) -> "Address":
        """Without the points of the update space where `kept` is false. It needs an index."""
        first, size = self.indices[0], x_shape[self.gather.layout.indexed_axes[0]]
        width = max(first.dtype.itemsize, _dtypes.counter(size).itemsize)
        dtype = np.dtype(f"{first.dtype.kind}{width}")
        with _dtypes.allowing(dtype):
            first = jnp.where(kept, first.astype(dtype), jnp.asarray(size, dtype))
        gather = dataclasses.replace(self.gather, checked=False)
        return Address(gather, self.token, [first, *self.indices[1:]])

    def read(self, x: Array) -> Array:
        if self.ordering is None:
            return self.gather(self.token, x, *self.indices)
        return with_ordering(self.gather)(self.token, x, *self.indices, self.ordering)

    def write(
        self,
        x: Array,
        updates: Array,
        reduce: str,
        include_self: bool = True,
        neutral_x: bool = False,
        unique: bool = False,
    ) -> Array:
        scatter = self.gather.scatter(reduce, include_self or reduce == "assign", neutral_x)
        scatter = dataclasses.replace(scatter, unique=unique and reduce == "assign")
        operands = self.token, x, updates.astype(x.dtype), *self.indices
        if self.ordering is None or reduce == "assign":
            return reduce_into(scatter, *operands)
        return reduce_into(with_ordering(scatter), *operands, self.ordering)


def clipped(index: Array, low: int, high: int) -> Array:
    """The bounds need not fit the index's type. In an empty range, every index stays outside."""
    own = np.iinfo(index.dtype)
    if isinstance(high, int):
        low, high = max(low, own.min), max(min(high, own.max), 0)
    else:
        index = index.astype(np.int32) if own.bits < 32 else index
        low = jax.core.max_dim(low, 0) if index.dtype.kind == "u" else low
    with _dtypes.allowing(index.dtype):
        return lax.clamp(jnp.asarray(low, index.dtype), index, jnp.asarray(high, index.dtype))


def with_shape(array: Array, shape: Shape) -> Array:
    """Adds and removes axes of size 1, in a way that keeps broadcasts and shardings visible."""
    if array.shape == shape:
        return array
    bare = lax.squeeze(array, [axis for axis, size in enumerate(array.shape) if size == 1])
    return lax.expand_dims(bare, [axis for axis, size in enumerate(shape) if size == 1])
