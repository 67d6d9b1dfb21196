"""Operations in which values decide a length or a place. Builders are as in problems.py."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_maskops as mo
from benchmarks.problems import Array, Problem


def nonzero(mask: Array) -> Problem:
    size = int(np.count_nonzero(mask))
    return Problem(
        [mask],
        lambda m, mode="raise": mo.nonzero(m, size=size, mode=mode),
        [lambda m: jnp.stack(jnp.nonzero(m, size=size), 1)],
        lambda torch, m: torch.nonzero(m),
    )


def bincount(ids: Array, length: int) -> Problem:
    return Problem(
        [ids],
        lambda i, mode="raise": mo.bincount(i, length=length, mode=mode),
        [lambda i: jnp.bincount(i, length=length)],
        lambda torch, i: torch.bincount(i, minlength=length),
    )


def repeat_interleave(x: Array, repeats: Array) -> Problem:
    size = int(repeats.sum())
    return Problem(
        [x, repeats],
        lambda x, r, mode="raise": mo.repeat_interleave(x, r, 0, output_size=size, mode=mode),
        [lambda x, r: jnp.repeat(x, r, 0, total_repeat_length=size)],
        lambda _, x, r: x.repeat_interleave(r, 0, output_size=size),
    )


def move(x: Array, slots: Array, v: Array, real: Array) -> Problem:
    """x[slots] = v[real]. Neither recipe notices if the counts differ."""
    row = x.shape[slots.ndim :]

    def place(mask: jax.Array) -> jax.Array:
        return jnp.cumsum(mask.ravel(), dtype=jnp.int32) - 1

    def merged(x: jax.Array, slots: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.where(slots.reshape(slots.shape + (1,) * len(row)), rows.reshape(x.shape), x)

    def packed(values: jax.Array, real: jax.Array) -> jax.Array:
        targets = jnp.where(real.ravel(), place(real), real.size)
        return jnp.zeros_like(values).at[targets].set(values, mode="drop", unique_indices=True)

    def by_packing_rows(x: Any, slots: Any, v: Any, real: Any) -> jax.Array:
        return merged(x, slots, packed(v.reshape(-1, *row), real)[place(slots)])

    def by_packing_numbers(x: Any, slots: Any, v: Any, real: Any) -> jax.Array:
        numbers = packed(jnp.arange(real.size), real)
        return merged(x, slots, v.reshape(-1, *row)[numbers[place(slots)]])

    return Problem(
        [x, slots, v, real],
        lambda x, s, v, r, mode="raise": mo.at(x)[s].set(mo.at(v)[r], mode=mode),
        [by_packing_rows, by_packing_numbers],
        lambda _, x, s, v, r: x.index_put((s,), v[r]),
    )


def window(x: Array, start: Array, values: Array) -> Problem:
    """x[:, start : start + n] = values."""
    size = values.shape[1]
    return Problem(
        [x, start, values],
        lambda x, k, v, mode="raise": mo.at(x)[:, jax.ds(k, size)].set(v, mode=mode),
        [lambda x, k, v: jax.lax.dynamic_update_slice_in_dim(x, v, k, 1)],
        None,
        2 * values.nbytes,
    )
