"""Softmax over segments, its gradient, and logsumexp. Each is fused where a kernel exists, and is
otherwise composed of scatters and gathers."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Site
from jax_maskops._primitives.indexed import AmongUpdates
from jax_maskops._primitives.kernel import ByName, Result, constant


def _zero_where(mask: Array, values: Array) -> Array:
    return jnp.where(mask, np.zeros((), values.dtype), values)


def unless_zero(weights: Array, values: Array) -> Array:
    """Their product, where a zero weight silences even an infinite or NaN value."""
    return weights * _zero_where(weights == 0, values)


@dataclasses.dataclass(frozen=True)
class OverSegments(AmongUpdates):
    def _reduce(self, reduce: str, start: float, token: Array, data: Array, ids: Array) -> Array:
        empty = constant(start, self.x_shape(data), data.dtype)
        return self.scatter(reduce)(token, empty, data, ids)

    def native(self, site: Site, token: Array, *others: Array) -> list[Array]:
        *arrays, ids = others
        if arrays[0].dtype != np.float32:
            return self.plain(site, token, *others)
        return self._call(site, self.name, self.x_shape(arrays[0]), [token, *arrays], [ids])

    def _shares(self, token: Array, terms: Array, total: Array, ids: Array) -> Array:
        own_total = self.gather().prefer_xla()(token, total, ids)
        return _zero_where(own_total == 0, terms / own_total)

    def _exponentials(self, token: Array, data: Array, ids: Array) -> tuple[Array, Array, Array]:
        """exp(data - shift), each segment's shift, and each segment's sum."""
        top = self._reduce("amax", -np.inf, token, data, ids)
        shift = _zero_where(top == -np.inf, top)
        own_shift = self.gather().prefer_xla()(token, shift, ids)
        # The comparison gives infinite logits the limit: they share everything.
        terms = jnp.exp(_zero_where(data == own_shift, data - own_shift))
        return terms, shift, self._reduce("sum", 0, token, terms, ids)


@dataclasses.dataclass(frozen=True)
class LogSumExp(OverSegments, name="logsumexp"):
    """A value for each segment, and `with_weights` the softmax. _gradients has its derivative."""

    with_weights: bool = False

    def results(self, token: Aval, data: Aval, *indices: Aval) -> list[Result]:
        shapes = [self.x_shape(data), data.shape][: 1 + self.with_weights]
        return [Result(shape, data.dtype) for shape in shapes]

    def axes(self, token: Aval, *others: Aval) -> Axes:
        results = [self._like_x, self._like_updates][: 1 + self.with_weights]
        return self._reducing(self._axes([self._like_updates], results))

    def plain(self, site: Site, token: Array, data: Array, ids: Array) -> list[Array]:
        terms, shift, total = self._exponentials(token, data, ids)
        weights = [self._shares(token, terms, total, ids)] if self.with_weights else []
        return [jnp.log(total) + shift, *weights]


@dataclasses.dataclass(frozen=True)
class Softmax(OverSegments, name="softmax"):
    """Each row's weight in its segment. Its derivative is in _gradients."""

    def checked_bounds(self, site: Site) -> list[Bounds] | None:
        data = site.operands[1]
        return self._bounds(site, self.x_shape(data)) if data.dtype == np.float32 else None

    def plain(self, site: Site, token: Array, data: Array, ids: Array) -> list[Array]:
        terms, _, total = self._exponentials(token, data, ids)
        return [self._shares(token, terms, total, ids)]


@dataclasses.dataclass(frozen=True)
class KnownSoftmax(OverSegments, name="known_softmax"):
    """The data's softmax, which has been computed already. This gives it a derivative."""

    def plain(
        self, site: Site, token: Array, data: Array, weights: Array, ids: Array
    ) -> list[Array]:
        return [weights]


@dataclasses.dataclass(frozen=True)
class SoftmaxGradient(OverSegments, name="softmax_gradient"):
    """The data's cotangent. It is its own transpose."""

    def _mean(self, token: Array, values: Array, weights: Array, ids: Array) -> Array:
        total = self._reduce("sum", 0, token, unless_zero(weights, values), ids)
        return self.gather().prefer_xla()(token, total, ids)

    def plain(
        self, site: Site, token: Array, cotangent: Array, weights: Array, ids: Array
    ) -> list[Array]:
        return [unless_zero(weights, cotangent - self._mean(token, cotangent, weights, ids))]

    def tangent(
        self, tangents: ByName, token: Array, cotangent: Array, weights: Array, ids: Array
    ) -> Array:
        terms = []
        if "cotangent" in tangents:
            terms.append(self(token, tangents["cotangent"], weights, ids))
        if (change := tangents.get("weights")) is not None:
            heard = _zero_where(weights == 0, cotangent)
            moved = self.gather()(token, self._reduce("sum", 0, token, change * heard, ids), ids)
            terms.append(
                change * (heard - self._mean(token, heard, weights, ids)) - weights * moved
            )
        return sum(terms[1:], terms[0])

    def transpose(
        self, cotangent: Array, wanted: set[str], token: Array, _: Aval, *others: Array
    ) -> ByName:
        return {"cotangent": self(token, cotangent, *others)}
