"""Softmax over segments, its gradient, and logsumexp. Each is fused where a kernel exists, and is
otherwise composed of scatters and gathers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_maskops._lowering.sharding import Axes
from jax_maskops._lowering.site import Site
from jax_maskops._primitives.indexed import AmongUpdates
from jax_maskops._primitives.kernel import Result, constant


def unless_zero(weights: Array, values: Array) -> Array:
    """Their product, where a zero weight silences even an infinite or NaN value."""
    return weights * jnp.where(weights == 0, 0, values)


@dataclasses.dataclass(frozen=True)
class OverSegments(AmongUpdates):
    def _reduce(self, reduce: str, start: float, token: Array, data: Array, ids: Array) -> Array:
        empty = constant(start, self.x_shape(data), data.dtype)
        return self.scatter(reduce)(token, empty, data, ids)

    def _fused(self, site: Site, target: str, *operands: Array) -> list[Array]:
        if operands[1].dtype != np.float32:
            return self.plain(site, *operands)
        return self._call_among(site, target, *operands)

    def _exponentials(self, token: Array, data: Array, ids: Array) -> tuple[Array, Array, Array]:
        """exp(data - shift), each segment's shift, and each segment's sum."""
        top = self._reduce("amax", -np.inf, token, data, ids)
        shift = jnp.where(top == -np.inf, 0, top)
        own_shift = self.gather().fused()(token, shift, ids)
        # The comparison gives infinite logits the limit: they share everything.
        terms = jnp.exp(jnp.where(data == own_shift, 0, data - own_shift))
        return terms, shift, self._reduce("sum", 0, token, terms, ids)


@dataclasses.dataclass(frozen=True)
class LogSumExp(OverSegments, name="logsumexp"):
    """(token, data, ids) -> a value for each segment. Its derivative is in _gradients."""

    def results(self, token: Any, data: Any, ids: Any) -> list[Result]:
        return [Result(self.x_shape(data), data.dtype)]

    def axes(self, *avals: Any) -> Axes:
        axes = self._labels("u", avals, "x")
        return axes._replace(coupled=axes.coupled.union(self.layout.scattered_axes))

    def plain(self, site: Site, *operands: Array) -> list[Array]:
        _, shift, total = self._exponentials(*operands)
        return [jnp.log(total) + shift]


@dataclasses.dataclass(frozen=True)
class Softmax(OverSegments, name="softmax"):
    """(token, data, ids) -> weights. Its derivative is in _gradients."""

    def gradient(self) -> "SoftmaxGradient":
        return SoftmaxGradient(self.layout, self.bounds, **self.options)

    def native(self, site: Site, *operands: Array) -> list[Array]:
        return self._fused(site, "softmax", *operands)

    def plain(self, site: Site, token: Array, data: Array, ids: Array) -> list[Array]:
        terms, _, total = self._exponentials(token, data, ids)
        own_total = self.gather().fused()(token, total, ids)
        return [jnp.where(own_total == 0, 0, terms / own_total)]


@dataclasses.dataclass(frozen=True)
class SoftmaxGradient(OverSegments, name="softmax_gradient"):
    """(token, cotangent, weights, ids) -> the data's cotangent. It is its own transpose."""

    def _mean(self, token: Array, values: Array, weights: Array, ids: Array) -> Array:
        total = self._reduce("sum", 0, token, unless_zero(weights, values), ids)
        return self.gather().fused()(token, total, ids)

    def native(self, site: Site, *operands: Array) -> list[Array]:
        return self._fused(site, "softmax_gradient", *operands)

    def plain(
        self, site: Site, token: Array, cotangent: Array, weights: Array, ids: Array
    ) -> list[Array]:
        return [unless_zero(weights, cotangent - self._mean(token, cotangent, weights, ids))]

    def tangent(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Array | None:
        token, cotangent, weights, ids = primals
        terms = [] if tangents[1] is None else [self(token, tangents[1], weights, ids)]
        if (change := tangents[2]) is not None:
            heard = jnp.where(weights == 0, 0, cotangent)
            moved = self.gather()(token, self._reduce("sum", 0, token, change * heard, ids), ids)
            terms.append(
                change * (heard - self._mean(token, heard, weights, ids)) - weights * moved
            )
        return sum(terms[1:], terms[0]) if terms else None

    def transpose(
        self, cotangent: Array, wanted: list[bool], token: Any, _: Any, *others: Any
    ) -> dict[int, Array]:
        return {1: self(token, cotangent, *others)}
