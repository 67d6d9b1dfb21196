"""The measures of a call that the rules compare with their thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jax import lax

from jax_maskops import _dtypes
from jax_maskops._lowering.site import Operand, Site
from jax_maskops._shapes.layout import Shape, is_sparse

if TYPE_CHECKING:
    from jax_maskops._primitives.indexed import Indexed, Scatter


class Extent(NamedTuple):
    """Of a scatter or a gather."""

    x: Operand
    indices: Sequence[Operand]
    index_shape: Shape
    points: int  # of the update space
    most_duplicates: int
    row_shape: Shape  # the update axes after the last one along which an index changes

    @property
    def entries(self) -> int:
        return math.prod(self.index_shape)

    @property
    def row(self) -> int:
        return self.points // self.entries

    @property
    def piece(self) -> int:
        """How many of a row's elements lie together."""
        return math.prod(self.row_shape)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.x.size, self.points)


def extent(kernel: Indexed, site: Site, by_rows: bool = False) -> Extent:
    """With `by_rows`, an index that is broadcast along a row counts once."""
    layout, named = kernel.layout, kernel.named(site.operands)
    x = dict(named)["x"]
    indices = [own for name, own in named if name == "indices"][: len(layout.indexed_axes)]
    shapes = [index.shape for index in indices]
    cut = [index.compact_along(layout.window_axes) for index in indices] if by_rows else shapes
    shape = layout.update_shape(x.shape, shapes)
    index_shape = layout.index_shape(cut)
    varied = (at + 1 for at, size in enumerate(index_shape) if size != 1)
    row_shape = shape[max(varied, default=0) :]
    return Extent(
        x, indices, index_shape, math.prod(shape), layout.most_duplicates(shapes), row_shape
    )


def is_one_scatter(scatter: Scatter, x: Operand) -> bool:
    """Whether the plain form needs nothing beside XLA's scatter, unless it is a long sum."""
    widens = _dtypes.is_half(x.dtype) and scatter.reduce in ("sum", "prod")
    return scatter.combines_x and not (widens or scatter.count_ties or scatter.reduce == "mean")


def message_elements(nodes: Operand, *others: Operand) -> int:
    """The elements that message passing would build."""
    ids = others[-1].shape
    batch = lax.broadcast_shapes(*(own.shape[: len(ids) - 1] for own in (nodes, *others)))
    return math.prod((*batch, ids[-1], *nodes.shape[len(ids) :]))


def masked_row(x: Operand, mask: Operand) -> int:
    """The elements in x's trailing axes along which the mask does not change."""
    return inner_run(x.shape, mask.compact_shape, (1,) * len(x.shape))


def inner_run(shape: Shape, operand: Shape, like: Shape) -> int:
    """The elements in the trailing axes along which an operand has the sizes of `like`."""
    differs = (at + 1 for at, size in enumerate(operand) if size != like[at])
    return math.prod(shape[max(differs, default=0) :])
