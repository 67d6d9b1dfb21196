"""What a public function's body has while it is traced: its options, and checked addresses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._gradients.reductions import reduce_into
from jax_maskops._ops.options import Options
from jax_maskops._primitives.check import UNCHECKED, Check
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import KernelOptions
from jax_maskops._primitives.ordering import with_ordering
from jax_maskops._primitives.statuses import Range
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
        if self.options.mode == "drop":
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
        ordering: Array | None = None,
    ) -> "Address":
        """Checks each index against its own axis. `axes` renumbers those in messages.

        An index that comes with an `ordering` has been checked, and may hold padding.
        """
        gather = Gather(layout, **self.kernel_options)
        if ordering is not None:
            kept = ordering if layout.indexed_axes == (0,) else None
            return Address(dataclasses.replace(gather, checked=False), UNCHECKED, indices, kept)
        shown = zip(layout.indexed_axes, axes or layout.indexed_axes, strict=True)
        ranges = [index_range(argument, name, x_shape[axis], layout.wrap) for axis, name in shown]
        return Address(gather, self.check(indices, ranges), indices)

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
        if reduce in lacking or _dtypes.is_float8(dtype):
            raise TypeError(f"{self.name}: dtype {dtype} has no reduction {reduce!r}")
        return reduce


@dataclasses.dataclass
class Address:
    """Checked indices, ready to read or write with."""

    gather: Gather
    token: Array
    indices: Sequence[Array]
    ordering: Array | None = None

    def update_shape(self, x: Array) -> Shape:
        return self.gather.layout.update_shape(x.shape, [index.shape for index in self.indices])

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
        scatter = self.gather.scatter(reduce, bool(include_self) or reduce == "assign", neutral_x)
        scatter = dataclasses.replace(scatter, unique=unique and reduce == "assign")
        operands = self.token, x, updates.astype(x.dtype), *self.indices
        if self.ordering is None or reduce == "assign":
            return reduce_into(scatter, *operands)
        return reduce_into(with_ordering(scatter), *operands, self.ordering)


def with_shape(array: Array, shape: Shape) -> Array:
    """Adds and removes axes of size 1, in a way that keeps broadcasts and shardings visible."""
    if array.shape == shape:
        return array
    bare = lax.squeeze(array, [axis for axis, size in enumerate(array.shape) if size == 1])
    return lax.expand_dims(bare, [axis for axis, size in enumerate(shape) if size == 1])
