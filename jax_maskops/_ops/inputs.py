"""Arguments as people pass them, made into arrays before jit can narrow or misread them."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_maskops import _dtypes

_KINDS = "buifc"  # NumPy's same_kind rule allows casts to the right
_NUMBERS, _NUMPY = (int, float, complex), (np.ndarray, np.generic)
_kind = functools.cache(_dtypes.kind)


class InPlace:
    """Stands for x in a call that writes its result back into a Ref."""

    def __init__(self, ref: Any):
        self.ref, self.shape, self.dtype = ref, ref.shape, ref.dtype


def called(name: str, x: Any) -> str:
    """The name of the function that the user called, for messages."""
    return f"{name}_" if type(x) is InPlace else name


def _is_python_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, np.generic)


def stacked(name: str, argument: str, value: Any) -> Any:
    """A scalar or nested sequence as an array: JAX's if any of it is traced or symbolic."""
    if hasattr(value, "__jax_array__"):  # such as a Flax variable
        return jnp.asarray(value)
    leaves = jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]
    late = any(is_traced(leaf) or jax.export.is_symbolic_dim(leaf) for leaf in leaves)
    try:
        return jnp.asarray(value) if late else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {argument} does not make an array: {error}") from None


@functools.cache
def _is_usable(dtype: np.dtype) -> bool:
    return dtype.isnative and bool(_kind(dtype))


def _any_array(name: str, argument: str, value: Any) -> Any:
    """A JAX or NumPy array of a supported dtype."""
    if isinstance(value, _NUMPY) and _is_usable(value.dtype):
        return np.asarray(value)
    if isinstance(value, jax.Ref):
        raise TypeError(f"{name}: {argument} is a Ref; expected an array, such as {argument}[...]")
    given = value
    if not isinstance(value, Array | np.ndarray):
        value = stacked(name, argument, value)
    if not isinstance(value, Array):
        value = np.asarray(value)
        if not value.dtype.isnative:
            value = value.astype(value.dtype.newbyteorder("="))
        if value.dtype.kind in "OSU":
            raise TypeError(f"{name}: {argument} is a {type(given).__name__}; expected an array")
    if not _kind(value.dtype):
        raise TypeError(f"{name}: {argument} has dtype {value.dtype}, which is not supported")
    return value


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def array(name: str, argument: str, value: Any) -> Any:
    """The array that an op reads or updates, with JAX's canonical dtype."""
    if (isinstance(value, Array) or type(value) is InPlace) and _kind(value.dtype):
        return value
    if type(value) is InPlace:
        raise TypeError(f"{name}: {argument} has dtype {value.dtype}, which is not supported")
    if type(value) is int:
        return _scalar(name, argument, value, jax.dtypes.canonicalize_dtype(int))
    value = _any_array(name, argument, value)
    if isinstance(value, Array):
        return value
    return value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False)


def mask(name: str, value: Any) -> Any:
    if not isinstance(value, Array):
        value = _any_array(name, "mask", value)
    if _kind(value.dtype) != "b":
        raise TypeError(f"{name}: mask has dtype {value.dtype}; expected bool")
    return value


def _within_int64(value: Any) -> Any:
    """A Python integer past these limits is out of range either way."""
    return min(max(value, -(2**63)), 2**63 - 1) if type(value) is int else value


@functools.cache
def _is_plain_integer(dtype: np.dtype) -> bool:
    return _kind(dtype) in ("i", "u") and not _dtypes.is_packed(dtype)


def index(name: str, argument: str, value: Any) -> Any:
    """Integers with the values that were passed, even those that do not fit in 32 bits."""
    if isinstance(value, Array) and _is_plain_integer(value.dtype):
        return value
    if type(value) is int and abs(value) <= _dtypes.INT32_MAX:
        return np.int32(value)
    if not isinstance(value, Array):
        listed = isinstance(value, list | tuple | range)
        if listed or type(value) is int:
            value = jax.tree.map(_within_int64, value) if listed else _within_int64(value)
        value = _any_array(name, argument, value)
        if listed and value.size == 0:
            value = value.astype(np.int32)
    if _kind(value.dtype) not in ("i", "u"):
        raise TypeError(f"{name}: {argument} has dtype {value.dtype}; expected integers")
    if not _is_plain_integer(value.dtype):
        return value.astype(np.int8)
    if isinstance(value, Array) or value.itemsize < 8 or jax.enable_x64.value:
        return value
    try:
        return value.astype(np.int32, casting="same_value")
    except ValueError:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return jnp.asarray(value)


def values(name: str, argument: str, value: Any, dtype: np.dtype) -> Any:
    """What is written into an array of `dtype`. The traced code casts a JAX array."""
    if _is_python_number(value) and _kind(dtype) != "k":
        return _scalar(name, argument, value, dtype)
    if isinstance(value, _NUMPY) and value.dtype == dtype:
        return np.asarray(value)
    if isinstance(value, Array) and value.dtype == dtype:
        return value
    given, value = value, _any_array(name, argument, value)
    source, target = _kind(value.dtype), _kind(dtype)
    if "k" in (source, target):
        if value.dtype != dtype:
            raise TypeError(f"{name}: cannot cast {argument} of dtype {value.dtype} to {dtype}")
        return value
    untyped = isinstance(given, list | tuple) or getattr(value, "weak_type", False)
    if untyped and (value.size == 0 or (source == "i" and target == "u")):
        source = target
    if untyped and value.ndim == 0 and source != "c":
        return value
    if _KINDS.index(source) > _KINDS.index(target):
        raise TypeError(
            f"{name}: cannot cast {argument} of dtype {value.dtype} to {dtype} "
            "under the 'same_kind' rule"
        )
    if isinstance(value, Array):
        return value
    if untyped and target in "iu" and value.size:
        for extreme in (value.min(), value.max()):
            _scalar(name, argument, int(extreme), dtype)
    with np.errstate(over="ignore"):
        return value.astype(dtype, copy=False)


def _scalar(name: str, argument: str, value: Any, dtype: np.dtype) -> np.ndarray:
    kind = _kind(dtype)
    if isinstance(value, complex) and kind != "c":
        raise TypeError(f"{name}: {argument} {value} is complex; expected one that fits {dtype}")
    try:
        if kind in "iu":
            return np.asarray(int(value), dtype)
        if kind == "b" or abs(value) < 6e4:
            return np.asarray(value, dtype)
        with np.errstate(over="ignore"):
            return np.asarray(float(value) if isinstance(value, int) else value).astype(dtype)
    except (OverflowError, ValueError) as error:
        raise type(error)(f"{name}: {argument} {value} does not fit {dtype}") from None


def fill_value(name: str, value: Any, dtype: np.dtype) -> Any:
    """A scalar, or None for the zero that the kernels write anyway."""
    if type(value) is int and value == 0:
        return None
    value = values(name, "fill_value", value, dtype)
    if value.ndim:
        raise ValueError(f"{name}: fill_value has shape {value.shape}; expected a scalar")
    return value


def flag(name: str, argument: str, value: Any) -> bool:
    """Anything but a bool is refused, since "False" would count as true."""
    if value is True or value is False:
        return value
    if is_traced(value) or getattr(value, "dtype", None) != np.bool_ or value.ndim:
        came = "traced" if is_traced(value) else repr(value)
        raise TypeError(
            f"{name}: {argument} is {came}; expected a bool that is known at trace time"
        )
    return bool(value)


def hints(name: str, indices_are_sorted: Any, unique_indices: Any) -> bool:
    """Whether the indices are said to be unique. Sorted ones are found without being told."""
    flag(name, "indices_are_sorted", indices_are_sorted)
    return flag(name, "unique_indices", unique_indices)


def sharded(result: Array, out_sharding: Any) -> Array:
    return result if out_sharding is None else jax.sharding.reshard(result, out_sharding)


def static_int(name: str, argument: str, value: Any) -> Any:
    if type(value) is int or jax.export.is_symbolic_dim(value):
        return value
    try:
        return operator.index(value)
    except TypeError:
        came = "traced" if is_traced(value) else repr(value)
        raise TypeError(
            f"{name}: {argument} is {came}; expected an integer that is known at trace time"
        ) from None


def static_size(name: str, argument: str, value: Any) -> int:
    value = static_int(name, argument, value)
    if value < 0:
        raise ValueError(f"{name}: {argument} is {value}; expected 0 or more")
    return value


def selected_count(name: str, mask: Any) -> int:
    """The size of a selection for which the caller gave none."""
    if is_traced(mask):
        raise TypeError(f"{name}: size is needed when the mask is traced, as shapes are static")
    if isinstance(mask, Array) and not mask.is_fully_addressable:
        with jax.ensure_compile_time_eval():
            return int(jnp.count_nonzero(mask))
    return int(np.count_nonzero(np.asarray(mask)))


def largest(name: str, size: str, argument: str, ids: Any) -> int:
    """The largest id or else -1, for a `size` that the caller left out."""
    if is_traced(ids):
        raise TypeError(f"{name}: {size} is needed when {argument} is traced, as shapes are static")
    if isinstance(ids, Array) and not ids.is_fully_addressable:
        with jax.ensure_compile_time_eval():
            return max(int(ids.max(initial=0)), -1) if ids.size else -1
    return max(int(np.asarray(ids).max()), -1) if ids.size else -1
