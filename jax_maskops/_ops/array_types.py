"""Carries what kernels do not know of, PRNG keys and weak types, from x to the result."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core.primitives import convert_element_type_p

from jax_maskops import _dtypes
from jax_maskops._ops.call import Call


def like_x(body: Callable[..., Array]) -> Callable[..., Array]:
    """For the body of an update or a read, whose first array is x."""

    @functools.wraps(body)
    def typed(call: Call, *arguments: Any) -> Array:
        x = next(own for own in arguments if isinstance(own, Array | np.ndarray))
        if _is_keys(x):
            return _word_by_word(body, call, x.dtype, arguments)
        return weak_like(x, body(call, *arguments))

    return typed


def weak_like(x: Array, result: Array) -> Array:
    if not jax.typeof(x).weak_type:
        return result
    return convert_element_type_p.bind(
        result, new_dtype=result.dtype, weak_type=True, sharding=None
    )


def _is_keys(value: Any) -> bool:
    return isinstance(value, Array) and _dtypes.kind(value.dtype) == "k"


def _word_by_word(body: Callable[..., Array], call: Call, dtype: Any, arguments: Any) -> Array:
    """Maps the body over the integers that make up each key."""

    def on_words(words: dict[int, Array]) -> Array:
        return body(call, *(words.get(at, own) for at, own in enumerate(arguments)))

    call.key_dtype = dtype
    keys = {at: jax.random.key_data(own) for at, own in enumerate(arguments) if _is_keys(own)}
    return jax.random.wrap_key_data(jax.vmap(on_words, -1, -1)(keys), dtype=dtype)
