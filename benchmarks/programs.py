"""Whole programs, each written once over a set of operations: ours, or hand-written jnp."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_maskops as mo
from benchmarks import data, problems
from benchmarks.data import Rng
from benchmarks.problems import Problem


class Plain:
    """What people write without this package. Half-precision sums accumulate in f32, as ours do."""

    segment_sum = staticmethod(functools.partial(problems.plain_segments, "sum"))
    segment_softmax = staticmethod(functools.partial(problems.plain_segments, "softmax"))

    @staticmethod
    def index_select(x: Array, dim: int, index: Array) -> Array:
        return x[index]

    @staticmethod
    def index_put(x: Array, indices: tuple[Array, ...], values: Array) -> Array:
        return x.at[indices].set(values)

    @staticmethod
    def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
        place = jnp.cumsum(mask, dtype=jnp.int32).reshape(mask.shape[:-1]) - 1
        return jnp.where(mask, source.at[place].get(mode="clip"), x)

    @staticmethod
    def gather_segment_sum(x: Any, senders: Any, receivers: Any, n: int, weights: Any) -> Array:
        return Plain.segment_sum(weights[..., None] * x[senders], receivers, n).astype(x.dtype)


class _Ours:
    def __init__(self, mode: str):
        self._mode = mode

    def __getattr__(self, name: str) -> Any:
        return functools.partial(getattr(mo, name), mode=self._mode)


def _problem(program: Callable, *arrays: Any) -> Problem:
    def ours(*arrays: Any, mode: str = "raise") -> Any:
        return program(_Ours(mode), *arrays)

    return Problem(arrays, ours, [functools.partial(program, Plain)], None)


def _weights(rng: Rng, layers: int, rows: int, columns: int, dtype: Any) -> list[np.ndarray]:
    scale = 2 / rows**0.5
    return [(data.values(rng, (rows, columns)) * scale).astype(dtype) for _ in range(layers)]


def decode_step(rng: Rng, layers: int = 32, length: int = 512, heads: int = 16) -> Problem:
    """Each layer writes a key and a value into its cache, and attends. The state comes first."""
    batch, width, dtype = 8, 128, jnp.bfloat16

    def step(ops: Any, state: Any, positions: Array, weights: Any) -> Any:
        x, updated = state[0], []
        for (keys, values), weight in zip(state[1], weights, strict=True):
            q, k, v = (x @ weight).reshape(batch, 3, heads, width).swapaxes(0, 1)
            keys = ops.index_put(keys, (jnp.arange(batch), slice(None), positions), k)
            values = ops.index_put(values, (jnp.arange(batch), slice(None), positions), v)
            scores = jax.nn.softmax(jnp.einsum("bhw,bhlw->bhl", q, keys) / 16)
            x = jnp.tanh(x + jnp.einsum("bhl,bhlw->bhw", scores, values).reshape(x.shape))
            updated.append((keys, values))
        return x, updated

    cache = data.values(rng, (batch, heads, length, width), dtype)
    state = data.values(rng, (batch, heads * width), dtype), [(cache, cache)] * layers
    weights = _weights(rng, 1, heads * width, 3 * heads * width, dtype) * layers
    return _problem(step, state, data.indices(rng, (batch,), length), weights)


def _convolve(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    weights = jnp.full(senders.shape, len(h) / len(senders), jnp.float32)
    return ops.gather_segment_sum(h, senders, receivers, len(h), weights=weights)


def _attend(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    h = h.reshape(len(h), 8, -1)
    logits = ops.index_select(h[..., 0], 0, senders) + ops.index_select(h[..., 1], 0, receivers)
    weights = ops.segment_softmax(jax.nn.leaky_relu(logits), receivers, len(h))
    return ops.gather_segment_sum(h, senders, receivers, len(h), weights=weights)


def _interact(ops: Any, h: Array, senders: Array, receivers: Array) -> Array:
    messages = jnp.tanh(ops.index_select(h, 0, senders) + ops.index_select(h, 0, receivers))
    return ops.segment_sum(messages, receivers, len(h)) / 8


LAYERS = {"convolution": _convolve, "attention": _attend, "interaction": _interact}


def graph_network(
    rng: Rng, layer: str, layers: int, nodes: int, edges: int, width: int, dtype: Any = np.float32
) -> Problem:
    """The gradient of a loss with respect to the weights."""

    def gradient(ops: Any, weights: Any, x: Array, senders: Array, receivers: Array) -> Any:
        def loss(weights: Any) -> Array:
            h = x
            for weight in weights:
                h += jnp.tanh(LAYERS[layer](ops, h @ weight, senders, receivers)).reshape(h.shape)
            return jnp.mean(h.astype(jnp.float32) ** 2)

        return jax.grad(loss)(weights)

    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    weights = _weights(rng, layers, width, width, dtype)
    return _problem(gradient, weights, data.values(rng, (nodes, width), dtype), *ends)


def merge_and_loss(rng: Rng, tokens: int = 16_384, words: int = 32_000, width: int = 2048) -> Any:
    """Looks up Zipf-distributed tokens, merges images into them, and takes a gradient."""

    def gradient(ops: Any, table: Array, images: Array, ids: Array, mask: Array) -> Any:
        def loss(table: Array, images: Array) -> Array:
            merged = ops.masked_scatter(ops.index_select(table, 0, ids), mask, images)
            return jnp.sum(jax.nn.logsumexp(merged, -1))

        return jax.grad(loss, (0, 1))(table, images)

    mask = data.mask(rng, (tokens, 1), 0.3, run=tokens // 64)
    table, images = (data.values(rng, (n, width)) for n in (words, np.count_nonzero(mask)))
    return _problem(gradient, table, images, data.indices(rng, (tokens,), words, "zipf"), mask)


def experts(rng: Rng, tokens: int = 16_384, width: int = 1024) -> Problem:
    """Sends each token to two of eight experts, combines their results, and takes a gradient."""

    def gradient(ops: Any, weights: Array, x: Array, owners: Array, gates: Array) -> Any:
        def loss(weights: Array, x: Array) -> Array:
            sent = ops.index_select(x, 0, owners).reshape(8, -1, width)
            results = jax.nn.gelu(sent @ weights).reshape(-1, width) * gates
            return jnp.sum(ops.segment_sum(results, owners, tokens) ** 2)

        return jax.grad(loss, (0, 1))(weights, x)

    owners = rng.permutation(2 * tokens).astype(np.int32) // 2
    weights, x = np.stack(_weights(rng, 8, width, width, "f4")), data.values(rng, (tokens, width))
    return _problem(gradient, weights, x, owners, data.values(rng, (2 * tokens, 1)))
