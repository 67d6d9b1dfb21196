"""The dtypes that the ops take, and the types they compute in."""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

INT32_MAX = 2**31 - 1


def kind(dtype: DTypeLike) -> str:
    """NumPy's kind letter, for JAX's narrow types too, "k" for PRNG keys, or "" if unsupported."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        return "k" if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) else ""
    if jnp.issubdtype(dtype, jnp.floating):
        return "f" if jnp.finfo(dtype).bits <= 64 else ""
    if jnp.issubdtype(dtype, jnp.integer):
        return "i" if jnp.issubdtype(dtype, jnp.signedinteger) else "u"
    supported = isinstance(dtype, np.dtype) and dtype.kind in "bc" and dtype.itemsize <= 16
    return np.dtype(dtype).kind if supported else ""


def is_float8(dtype: np.dtype) -> bool:
    """Or an even narrower float."""
    return kind(dtype) == "f" and dtype.itemsize == 1


def is_packed(dtype: np.dtype) -> bool:
    """Whether XLA stores several elements in a byte."""
    return kind(dtype) in ("i", "u", "f") and jax.dtypes.itemsize_bits(dtype) < 8


def only_moves(dtype: np.dtype) -> bool:
    """Whether it has no reductions."""
    return kind(dtype) == "k" or is_float8(dtype) or is_packed(dtype)


def is_half(dtype: np.dtype) -> bool:
    return kind(dtype) == "f" and dtype.itemsize == 2


def arithmetic(dtype: np.dtype) -> np.dtype:
    """float32 for narrower floats; any other dtype as it is."""
    return np.dtype(np.float32) if kind(dtype) == "f" and dtype.itemsize < 4 else dtype


def counter(limit: int) -> np.dtype:
    """A signed integer type that holds `limit`, which may be symbolic."""
    return np.dtype(np.int64 if isinstance(limit, int) and limit > INT32_MAX else np.int32)


def allowing(*dtypes: np.dtype) -> AbstractContextManager[None]:
    """A context in which JAX keeps these integer types, even if 64-bit ones are switched off."""
    return jax.enable_x64(jax.enable_x64.value or any(own.itemsize == 8 for own in dtypes))


def missing(dtype: np.dtype) -> np.ndarray:
    """What JAX reads out of range under mode="fill"."""
    if kind(dtype) in ("i", "u"):
        return np.asarray(
            jnp.iinfo(dtype).min if kind(dtype) == "i" else jnp.iinfo(dtype).max, dtype
        )
    return np.asarray(True if kind(dtype) == "b" else np.nan, dtype)


def identity(reduce: str, dtype: np.dtype) -> np.ndarray:
    """The result of reducing nothing."""
    if reduce not in ("amax", "amin"):
        return np.asarray(reduce == "prod", dtype)
    if kind(dtype) in "iu":
        return np.asarray(np.iinfo(dtype).min if reduce == "amax" else np.iinfo(dtype).max, dtype)
    if kind(dtype) == "b":
        return np.asarray(reduce == "amin")
    return np.asarray(-np.inf if reduce == "amax" else np.inf, dtype)
