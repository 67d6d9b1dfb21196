"""Splits a NumPy index into its static structure and its arrays."""

from typing import Any, SupportsIndex, TypeGuard

import jax
import numpy as np

from jax_maskops import _dtypes
from jax_maskops._ops import inputs, tracing
from jax_maskops._shapes import numpy_index
from jax_maskops._shapes.layout import Shape
from jax_maskops._shapes.numpy_index import Indices, Item, Mask, Shifted, Slice

_DynamicSlice = type(jax.ds(0, 1))
Arrays = list[list[Any]]  # those of each item: an index, a start, a mask or its coordinates


def split(
    name: str, index: Any, x_shape: Shape, keeps_masks: bool = False
) -> tuple[tuple[Item, ...], Arrays]:
    """Integers become arrays too, so that a loop over them compiles once.

    Beside other arrays, concrete masks become their coordinates, unless it `keeps_masks`.
    """
    entries = index if isinstance(index, tuple) else (index,)
    pairs = [_item(name, entry) for entry in entries]
    items, arrays = [item for item, _ in pairs], [own for _, own in pairs]
    if len(items) > 1 and not keeps_masks and not numpy_index.has_lone_mask(items):
        _use_coordinates(name, items, arrays)
    if any(map(_has_free_offset, items)) and not tracing.is_staged():
        _pass_offsets(name, x_shape, items, arrays)
    return tuple(items), arrays


def _item(name: str, entry: Any) -> tuple[Item, list[Any]]:
    if entry is None or entry is ...:
        return entry, []
    if isinstance(entry, slice):
        return Slice(*(_bound(name, p) for p in (entry.start, entry.stop, entry.step))), []
    if isinstance(entry, _DynamicSlice):
        return _window(name, entry)
    array = _array(name, entry)
    return (Mask if array.dtype == np.bool_ else Indices)(array.shape), [array]


def _bound(name: str, bound: Any) -> int | None:
    if inputs.is_traced(bound):
        raise TypeError(
            f"{name}: a slice bound is traced, but shapes are static; for a window of a fixed "
            "size, write jax.ds(start, size)"
        )
    return None if bound is None else inputs.static_int(name, "a slice bound", bound)


def _window(name: str, entry: Any) -> tuple[Item, list[Any]]:
    size = inputs.static_size(name, "the size of jax.ds", entry.size)
    start = inputs.index(name, "the start of jax.ds", entry.start)
    if start.ndim:
        raise IndexError(f"{name}: the start of jax.ds has shape {start.shape}; expected a scalar")
    if entry.stride == 0:
        raise ValueError(f"{name}: the stride of jax.ds cannot be zero")
    return Shifted(size, entry.stride if size > 1 else 1, is_given=True), [start]


def _array(name: str, entry: Any) -> Any:
    if not isinstance(entry, jax.Array | int):
        array = inputs.stacked(name, "an index", entry)
        if array.dtype == object and not array.ndim and isinstance(entry, SupportsIndex):
            entry = entry.__index__()
        elif array.dtype.kind in "biu" or not isinstance(entry, list | tuple | range):
            entry = array
    if isinstance(entry, bool) or getattr(entry, "dtype", None) == np.bool_:
        return inputs.mask(name, entry)
    try:
        return inputs.index(name, "an index", entry)
    except TypeError:
        raise IndexError(
            f"{name}: an index has dtype {inputs.stacked(name, 'an index', entry).dtype}; expected "
            "an integer, a slice, '...', None, or an array of integers or booleans"
        ) from None


def _use_coordinates(name: str, items: list[Item], arrays: Arrays) -> None:
    for at, item in enumerate(items):
        if type(item) is Mask and not inputs.is_traced(mask := arrays[at][0]):
            coordinates = np.nonzero(np.atleast_1d(np.asarray(mask)))
            arrays[at] = [inputs.index(name, "an index", along) for along in coordinates]
            items[at] = Mask(item.shape, len(coordinates[0]))


def _pass_offsets(name: str, x_shape: Shape, items: list[Item], arrays: Arrays) -> None:
    """Makes the offset of each slice like `k : k + 3` an argument.

    A loop over k then compiles once. In any other slice, a new offset comes with a new length.
    """
    for at, size in list(numpy_index.sliced_sizes(name, x_shape, items)):
        item = items[at]
        if _has_free_offset(item) and item.step != 0 and size <= _dtypes.INT32_MAX:
            cells = range(size)[slice(*item)]
            arrays[at] = [np.int32(min(cells[0], cells[-1]) if cells else 0)]
            items[at] = Shifted(len(cells), cells.step if len(cells) > 1 else 1)


def _has_free_offset(item: Item) -> TypeGuard[Slice]:
    if type(item) is not Slice or item.start is None or item.stop is None:
        return False
    return (item.start < 0) == (item.stop < 0)
