"""The numbers of an array's cells, each as often as the cell says."""

import dataclasses
import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Site
from jax_maskops._plain.addressing import positions
from jax_maskops._primitives.check import UNCHECKED
from jax_maskops._primitives.kernel import Batch, Kernel, Result
from jax_maskops._primitives.masked import Compress, Count
from jax_maskops._shapes.layout import Layout, Window


@dataclasses.dataclass(frozen=True)
class ListCells(Kernel, name="list_cells"):
    """The list, cut to `length` or padded with the number of cells, and its length before that.

    The counts are a mask, or a vector of integers in `dtype`, after `batch_rank` axes. A negative
    one counts as 0, and a total that does not fit is some number above `length`.
    """

    length: int
    batch_rank: int = 0

    def dtype(self, counts: Aval | Array) -> np.dtype:
        cells = math.prod(counts.shape[self.batch_rank :])
        return max(_dtypes.counter(cells), _dtypes.counter(2 * self.length))

    def results(self, counts: Aval) -> list[Result]:
        batch, dtype = counts.shape[: self.batch_rank], self.dtype(counts)
        return [Result((*batch, self.length), dtype), Result(batch, dtype)]

    def axes(self, counts: Aval) -> Axes:
        labels = tuple(range(counts.ndim))
        batch, cells = labels[: self.batch_rank], labels[self.batch_rank :]
        return Axes([labels], [(*batch, "listed"), batch], coupled=frozenset(cells))

    def batched(self, batch: Batch, counts: Array) -> list[Array]:
        return dataclasses.replace(self, batch_rank=self.batch_rank + 1).bind(counts)

    def native(self, site: Site, counts: Array) -> list[Array]:
        return site.call("list_cells", counts)

    def plain(self, site: Site, counts: Array) -> list[Array]:
        if counts.dtype != np.bool_:
            return list(jnp.vectorize(self._of_vector, signature="(n)->(k),()")(counts))
        dtype, batch = self.dtype(counts), tuple(map(Window, range(self.batch_rank)))
        cells = jnp.asarray(math.prod(counts.shape[self.batch_rank :]), dtype)
        # Counted back from the end, so that the zeros which pad them are the end.
        back = cells - positions(Layout(batch, counts.ndim), [counts.shape]).astype(dtype)
        compress = Compress((self.length,), self.batch_rank, **self.options)
        listed = cells - compress(UNCHECKED, jnp.broadcast_to(back, counts.shape), counts)
        return [listed, Count(self.batch_rank, **self.options)(counts).astype(dtype)]

    def _of_vector(self, counts: Array) -> tuple[Array, Array]:
        number = functools.partial(jnp.asarray, dtype=counts.dtype)
        # The first total that overflows is negative.
        ends = lax.cumsum(jnp.maximum(counts, number(0)))
        first_overflow = jnp.where(ends < 0, lax.iota(ends.dtype, ends.size), number(ends.size))
        is_sound = lax.iota(ends.dtype, ends.size) < first_overflow.min(initial=ends.size)
        ends = jnp.where(is_sound, ends, number(np.iinfo(ends.dtype).max))
        # The number at each place is that of the cells that end at or before it.
        marks = jnp.zeros(self.length, ends.dtype).at[ends].add(number(1), mode="drop")
        return lax.cumsum(marks), ends.max(initial=0)
