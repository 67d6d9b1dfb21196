"""The two sets of operations, and the list of programs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_maskops as mo
from benchmarks import data, problems
from benchmarks.data import Rng
from benchmarks.problems import Problem


def _places(mask: Array) -> Array:
    return jnp.cumsum(mask, dtype=jnp.int32).reshape(mask.shape) - 1


class _PlainAt:
    """`x.at`, and the usual recipes for a traced mask of leading axes."""

    def __init__(self, x: Array, mask: Array | None = None):
        self._x, self._mask = x, mask

    def __getitem__(self, index: Any) -> Any:
        is_mask = getattr(index, "dtype", None) == np.bool_
        return _PlainAt(self._x, index) if is_mask else self._x.at[index]

    def _where(self, new: Array) -> Array:
        assert self._mask is not None
        return jnp.where(self._mask[..., *[None] * (self._x.ndim - self._mask.ndim)], new, self._x)

    def _spread(self, values: Any) -> Array:
        assert self._mask is not None
        is_packed = jnp.ndim(values) == self._x.ndim - self._mask.ndim + 1
        return values.at[_places(self._mask)].get(mode="clip") if is_packed else values

    def set(self, values: Any) -> Array:
        return self._where(self._spread(values))

    def add(self, values: Any) -> Array:
        return self._where(self._x + self._spread(values))

    def get(self, size: int) -> Array:
        return self._x[jnp.nonzero(self._mask, size=size)]


class Plain:
    """What people write without this package. Half-precision segments sum in f32, as ours do."""

    at = _PlainAt
    segment_sum, segment_mean, segment_min, segment_argmax, segment_softmax, segment_logsumexp = (
        staticmethod(functools.partial(problems.plain_segments, kind))
        for kind in ("sum", "mean", "min", "argmax", "softmax", "logsumexp")
    )

    @staticmethod
    def segment_max(x: Array, ids: Array, n: int, fill_value: float | None = None) -> Array:
        top = jax.ops.segment_max(x, ids, n)
        return top if fill_value is None else jnp.where(top == -jnp.inf, fill_value, top)

    @staticmethod
    def segment_std(x: Array, ids: Array, n: int) -> Array:
        return jnp.sqrt(Plain.segment_mean((x - Plain.segment_mean(x, ids, n)[ids]) ** 2, ids, n))

    @staticmethod
    def bincount(x: Array, weights: Array, length: int) -> Array:
        return jnp.bincount(x, weights, length=length)

    @staticmethod
    def nonzero(x: Array, size: int, as_tuple: bool, fill_value: int) -> Any:
        found = jnp.nonzero(x, size=size, fill_value=fill_value)
        return found if as_tuple else jnp.stack(found, 1)

    @staticmethod
    def repeat_interleave(x: Array, repeats: Array, dim: int, output_size: int) -> Array:
        return jnp.repeat(x, repeats, dim, total_repeat_length=output_size)

    @staticmethod
    def edge_dot(a: Array, a_ids: Array, b: Array, b_ids: Array) -> Array:
        return (a[a_ids] * b[b_ids]).sum(-1)

    @staticmethod
    def index_select(x: Array, dim: int, index: Array) -> Array:
        return x[*[slice(None)] * dim, index]

    @staticmethod
    def index_add(x: Array, dim: int, index: Array, source: Array) -> Array:
        return x.at[*[slice(None)] * dim, index].add(source)

    @staticmethod
    def index_copy(x: Array, dim: int, index: Array, source: Array) -> Array:
        return x.at[*[slice(None)] * dim, index].set(source)

    @staticmethod
    def index_put(x: Array, indices: tuple[Array, ...], values: Array) -> Array:
        return x.at[indices].set(values)

    @staticmethod
    def gather(x: Array, dim: int, index: Array) -> Array:
        return jnp.take_along_axis(x, index, dim)

    @staticmethod
    def scatter(x: Array, dim: int, index: Array, src: Array) -> Array:
        return x.at[problems.along(index, dim)].set(src)

    @staticmethod
    def scatter_add(x: Array, dim: int, index: Array, src: Array) -> Array:
        return x.at[problems.along(index, dim)].add(src)

    @staticmethod
    def scatter_reduce(x: Array, dim: int, index: Array, src: Array, reduce: str) -> Array:
        return getattr(x.at[problems.along(index, dim)], problems.METHODS[reduce])(src)

    @staticmethod
    def masked_fill(x: Array, mask: Array, value: Any) -> Array:
        return jnp.where(mask, value, x)

    @staticmethod
    def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
        return _PlainAt(x, mask if mask.shape == x.shape else mask[..., 0]).set(source)

    @staticmethod
    def gather_segment_sum(
        x: Array, senders: Array, receivers: Array, n: int, weights: Array | None = None
    ) -> Array:
        sent = x[senders]
        if weights is not None:
            sent = sent * weights[..., *[None] * (sent.ndim - weights.ndim)]
        return Plain.segment_sum(sent, receivers, n).astype(x.dtype)

    @staticmethod
    def gather_segment_reduce(
        x: Array, senders: Array, receivers: Array, n: int, reduce: str, **options: Any
    ) -> Array:
        method = {"mean": Plain.segment_mean, "amax": Plain.segment_max}[reduce]
        return method(x[senders], receivers, n, **options)


def written_over_ops(program: Callable, *arrays: Any, split: Sequence[int] = ()) -> Problem:
    """`program(ops, *arrays)`, with this package and with hand-written jnp."""

    def ours(*arrays: Any, mode: str | None = None) -> Any:
        with mo.options(mode=mode):
            return program(mo, *arrays)

    return Problem(arrays, ours, [functools.partial(program, Plain)], None, split=split)


def weights(rng: Rng, rows: int, columns: int, dtype: Any = np.float32) -> np.ndarray:
    return (data.values(rng, (rows, columns)) * 2 / rows**0.5).astype(dtype)


class Program(NamedTuple):
    name: str
    interface: str  # "jit", "eager", or "donated" if it returns a new value of its first array
    build: Callable[[Rng], Problem]


PROGRAMS: list[Program] = []


def program(name: str, interface: str = "jit", **sizes: Any) -> Callable[[Callable], Callable]:
    """Lists a builder of problems, called with these sizes."""

    def listed(build: Callable) -> Callable:
        PROGRAMS.append(Program(name, interface, functools.partial(build, **sizes)))
        return build

    return listed
