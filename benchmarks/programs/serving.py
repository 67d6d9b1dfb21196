"""What a language model's server and its data pipeline do around the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, written_over_ops


@program("accepting a draft's tokens")
def speculation(rng: Rng, batch: int = 16, drafted: int = 5, vocabulary: int = 32_000) -> Problem:
    def accepted(ops: Any, target: Array, draft: Array, tokens: Array, luck: Array) -> Array:
        p, q = (ops.gather(own, 2, tokens[..., None])[..., 0] for own in (target, draft))
        count = jnp.cumprod(luck * q < p, 1).sum(1).clip(max=drafted - 1)
        left = ops.at(target - draft)[jnp.arange(batch), count].get()
        kept = ops.masked_fill(tokens, jnp.arange(drafted) > count[:, None], 0)
        return ops.at(kept)[jnp.arange(batch), count].set(left.argmax(1))

    odds = (rng.random((batch, drafted, vocabulary), np.float32) for _ in range(2))
    tokens = data.indices(rng, (batch, drafted), vocabulary)
    luck = rng.random((batch, drafted), np.float32)
    return written_over_ops(accepted, *odds, tokens, luck, split=[0, 1, 2, 3])


@program("keeping a cache's most attended keys, bf16")
def eviction(rng: Rng, batch: int = 4, heads: int = 8, length: int = 2048) -> Problem:
    def kept(ops: Any, keys: Array, attention: Array, attended: Array) -> Array:
        scores = ops.scatter_add(jnp.zeros(keys.shape[:3]), 2, attended, attention)
        best = lax.top_k(scores, length // 2)[1]
        return ops.gather(keys, 2, jnp.broadcast_to(best[..., None], (*best.shape, 64)))

    keys, reads = data.values(rng, (batch, heads, length, 64), jnp.bfloat16), (batch, heads, 8192)
    attention = np.round(data.values(rng, reads) * 64)  # so that equal scores are exactly equal
    return written_over_ops(
        kept, keys, attention, data.indices(rng, reads, length), split=[0, 1, 2]
    )


@program("logits under a grammar, 8 steps")
def grammar(rng: Rng, batch: int = 32, states: int = 300, vocabulary: int = 16_000) -> Problem:
    def generated(ops: Any, logits: Array, following: Array, favoured: Array) -> Array:
        def step(state: Array, own: Array) -> tuple[Array, Array]:
            moves = ops.index_select(following, 0, state)
            own = ops.scatter_add(own, 1, favoured, jnp.full(favoured.shape, 0.25))
            token = ops.masked_fill(own, moves < 0, -jnp.inf).argmax(1)
            return ops.gather(moves, 1, token[:, None])[:, 0], token

        return lax.scan(step, jnp.zeros(batch, jnp.int32), logits.swapaxes(0, 1))[1]

    following = data.indices(rng, (states, vocabulary), states)
    following[data.mask(rng, following.shape, 0.9)] = -1
    logits, favoured = data.values(rng, (batch, 8, vocabulary)), (batch, 50)
    return written_over_ops(
        generated, logits, following, data.indices(rng, favoured, vocabulary), split=[0, 2]
    )


@program("tokens outside the nucleus")
def nucleus(rng: Rng, batch: int = 16, vocabulary: int = 50_000) -> Problem:
    def filtered(ops: Any, logits: Array, order: Array) -> Array:
        is_late = ops.gather(logits, 1, order) < logits.max(1, keepdims=True) - 0.25
        is_outside = ops.scatter(jnp.zeros(logits.shape, bool), 1, order, is_late)
        return jax.nn.softmax(ops.masked_fill(logits, is_outside, -jnp.inf))

    logits = data.values(rng, (batch, vocabulary))
    return written_over_ops(filtered, logits, np.argsort(-logits).astype(np.int32), split=[0, 1])


@program("corrupted spans of 256 texts")
def corruption(rng: Rng, texts: int = 256, length: int = 1024) -> Problem:
    def corrupted(ops: Any, tokens: Array, is_noise: Array) -> Array:
        def shortened(tokens: Array, is_noise: Array) -> Array:
            starts = is_noise & ~jnp.roll(is_noise, 1)
            marked = ops.at(tokens)[starts].set(-1)
            return ops.at(marked)[starts | ~is_noise].get(size=length)

        return jax.vmap(shortened)(tokens, is_noise)[:, : length // 2]

    tokens = data.indices(rng, (texts, length), 32_000)
    return written_over_ops(corrupted, tokens, data.mask(rng, tokens.shape, 0.15, 3), split=[0, 1])
