"""NumPy indexing: at(x)[index] and index_put."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._ops import index_items, inputs, subscript_updates
from jax_maskops._ops.array_types import like_x, weak_like
from jax_maskops._ops.call import Call
from jax_maskops._ops.index_items import Arrays
from jax_maskops._ops.options import Implementation, Mode, Options, resolve
from jax_maskops._ops.program import program
from jax_maskops._ops.subscript import Index, Subscript
from jax_maskops._shapes import numpy_index
from jax_maskops._shapes.numpy_index import Mask


def index_put(
    x: ArrayLike,
    indices: Sequence[Any],
    values: "ArrayLike | Selected",
    accumulate: bool = False,
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
    wrap_negative_indices: bool = True,
) -> Array:
    """Returns x after `x[tuple(indices)] = values`.

    Args:
        x: The array to start from. The result has its shape and dtype.
        indices: A tuple or list of anything that `at` takes in an index.
        values: They broadcast to the cells, or are a selection, `at(v)[other]`.
        accumulate: Whether to add the values, once for each time that a cell is named.
        mode, implementation, deterministic: See `options`.
        wrap_negative_indices: Whether a negative index counts from the end, or is out of range.

    Raises:
        IndexError: If NumPy would refuse the index.
        TypeError: If the values cannot be cast to x's dtype under the `same_kind` rule, or an index
            is uint8, which torch reads as a mask and NumPy as positions.
        ValueError: If the values do not broadcast.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range, or the values do not
            match a mask's count.

    >>> mo.index_put(jnp.zeros((2, 3), int), (jnp.array([1]), slice(None, None, 2)), 7).tolist()
    [[0, 0, 0], [7, 0, 7]]
    """
    name = inputs.called("index_put", x)
    if not isinstance(indices, tuple | list):
        raise TypeError(
            f"{name}: indices is a {type(indices).__name__}; expected a tuple or a list"
        )
    if any(getattr(index, "dtype", None) == np.uint8 for index in indices):
        raise TypeError(
            f"{name}: an index has dtype uint8, which torch reads as a mask and NumPy as "
            "positions; pass index.astype(bool) or index.astype(int)"
        )
    options = resolve(name, mode, implementation, deterministic)
    reduce = "sum" if inputs.flag(name, "accumulate", accumulate) else "assign"
    target = Selected(x, tuple(indices))
    return _update(name, target, values, None, reduce, options, wrap_negative_indices, False)


class at:
    """`at(x)[index]` stands in for `x.at[index]`, with the same methods and arguments.

    The methods are `get`, `set`, `add`, `subtract`, `multiply`, `divide`, `power`, `min`, `max` and
    `apply`. The index is any NumPy index, and may hold `jax.ds(start, size)`. Unlike with `x.at`,
    masks may be traced.

    Along a mask's axis, values have length 1 or one for each selected cell. They may be another
    selection, `at(v)[other]`, or with `count=n`, an array of which only the first n are real. Those
    counts must equal the mask's.

    Args:
        x: The array to read, or to return an updated copy of.

    Raises:
        IndexError: If NumPy would refuse the index.
        TypeError: If the values cannot be cast to x's dtype under the `same_kind` rule, or a slice
            bound is traced.
        ValueError: If the values do not broadcast.
        JaxRuntimeError: Under `mode="raise"`, if an index is out of range, or counts differ.

    >>> x = jnp.arange(6)
    >>> jax.jit(lambda x: mo.at(x)[x % 2 == 1].set(jnp.array([10, 20, 30])))(x).tolist()
    [0, 10, 2, 20, 4, 30]
    >>> jax.jit(lambda x: mo.at(x)[x < 2].add(mo.at(x)[x > 3]))(x).tolist()
    [4, 6, 2, 3, 4, 5]
    """

    __slots__ = ("_x",)
    __iter__ = None  # or Python would iterate with __getitem__, which never ends

    def __init__(self, x: ArrayLike):
        self._x = x

    def __getitem__(self, index: Any) -> "Selected":
        return Selected(self._x, index)

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise TypeError("at: JAX arrays cannot change; write x = mo.at(x)[index].set(values)")


def _updater(method: str, reduce: str, doc: str) -> Any:
    name = f"at.{method}"

    def update(
        self: "Selected",
        values: "ArrayLike | Selected",
        *,
        count: ArrayLike | None = None,
        mode: Mode = None,
        implementation: Implementation = None,
        deterministic: bool | None = None,
        wrap_negative_indices: bool = True,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        out_sharding: Any = None,
    ) -> Array:
        options = resolve(name, mode, implementation, deterministic)
        unique = inputs.hints(name, indices_are_sorted, unique_indices)
        result = _update(name, self, values, count, reduce, options, wrap_negative_indices, unique)
        return inputs.sharded(result, out_sharding)

    update.__name__, update.__doc__ = method, doc
    return update


class Selected:
    """The cells of x that an index names."""

    __slots__ = ("_index", "_x")

    def __init__(self, x: ArrayLike, index: Any):
        self._x, self._index = x, index

    set = _updater("set", "assign", "Overwrites the cells. Of duplicates the last wins.")
    add = _updater("add", "sum", "Adds to the cells, once for each time they are named.")
    subtract = _updater("subtract", "subtract", "Subtracts from the cells, once for each time.")
    multiply = _updater("multiply", "prod", "Multiplies the cells, once for each time.")
    divide = _updater("divide", "divide", "Divides the cells. Integers give floats.")
    power = _updater("power", "power", "Raises the cells to the values' power, once for each time.")
    min = _updater("min", "amin", "Lowers the cells to the values.")
    max = _updater("max", "amax", "Raises the cells to the values.")

    def apply(
        self,
        func: Callable[[Array], Array],
        *,
        mode: Mode = None,
        implementation: Implementation = None,
        wrap_negative_indices: bool = True,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
    ) -> Array:
        """Applies a function of a scalar to the cells, once for each time they are named.

        It has derivatives unless index arrays could name a cell twice, which `unique_indices` rules
        out. Unselected cells put no NaN in them.
        """
        name = "at.apply"
        x = jnp.asarray(inputs.array(name, "x", self._x))
        index, arrays = _split(name, self._index, x, wrap_negative_indices)
        unique = inputs.hints(name, indices_are_sorted, unique_indices)
        # No program of its own, since a function is no sound key for a cache.
        call = Call(name, resolve(name, mode, implementation), (), frozenset(), eager=False)
        call.require_arithmetic("apply", x.dtype)

        def typed(cell: Array) -> Array:
            return jnp.asarray(inputs.values(name, "func's result", func(cell), x.dtype), x.dtype)

        with _dtypes.allowing(*(array.dtype for own in arrays for array in own)):
            arrays = jax.tree.map(jnp.asarray, arrays)
        return weak_like(
            x, subscript_updates.apply(Subscript(call, index, x, arrays), typed, unique)
        )

    def get(
        self,
        size: int | None = None,
        fill_value: ArrayLike | None = None,
        *,
        mode: Mode = None,
        implementation: Implementation = None,
        deterministic: bool | None = None,
        wrap_negative_indices: bool = True,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        out_sharding: Any = None,
        strategy: str = "auto",
    ) -> Array:
        """Reads the cells.

        `size` fixes the length of a mask's axis, and is needed when the mask is traced. Padding and
        dropped indices read as `fill_value`, which broadcasts to one selected row. Its default is
        0, or JAX's under `mode="fill"`. `strategy` is a hint of JAX's, which changes nothing.
        """
        name = "at.get"
        x = inputs.array(name, "x", self._x)
        inputs.hints(name, indices_are_sorted, unique_indices)
        index, arrays = _split(name, self._index, x, wrap_negative_indices, size is not None)
        if size is not None:
            size = inputs.static_size(name, "size", size)
        elif numpy_index.has_lone_mask(index.items):
            (mask,) = (
                own[0] for own, item in zip(arrays, index.items, strict=True) if type(item) is Mask
            )
            size = inputs.selected_count(name, mask)
        options, fill = resolve(name, mode, implementation, deterministic), None
        is_free = type(fill_value) is int and fill_value == 0 and options.mode != "fill"
        if fill_value is not None and not is_free:  # kernels write 0 anyway
            fill = inputs.values(name, "fill_value", fill_value, x.dtype)
        run = program(_read, name, options, index, size)
        return inputs.sharded(run(x, fill, arrays), out_sharding)


def _split(
    name: str, index: Any, x: Any, wrap: Any, keeps_masks: bool = False
) -> tuple[Index, Arrays]:
    items, arrays = index_items.split(name, index, x.shape, keeps_masks)
    return Index(items, inputs.flag(name, "wrap_negative_indices", wrap)), arrays


def _update(
    name: str,
    target: Selected,
    values: Any,
    count: Any,
    reduce: str,
    options: Options,
    wrap: bool,
    unique: bool,
) -> Array:
    x = inputs.array(name, "x", target._x)
    if reduce == "divide" and _dtypes.kind(x.dtype) in "biu":
        x = x.astype(np.float64 if x.dtype.itemsize == 8 else np.float32)
    is_move = type(values) is Selected
    index, arrays = _split(name, target._index, x, wrap, is_move or count is not None)
    if not is_move:
        count = None if count is None else inputs.index(name, "count", count)
        values = inputs.values(name, "values", values, x.dtype)
        return program(_write, name, options, index, unique, reduce)(x, values, count, arrays)
    if count is not None:
        raise TypeError(f"{name}: count is given, but a selection has a count of its own")
    source = inputs.values(name, "values", inputs.array(name, "values", values._x), x.dtype)
    its_index, its_arrays = _split(name, values._index, source, wrap, True)
    run = program(_move, name, options, index, its_index, unique, reduce)
    return run(x, source, arrays, its_arrays)


def _reduction(call: Call, reduce: str, dtype: np.dtype) -> str:
    if reduce not in ("subtract", "divide", "power"):
        return call.reduction(reduce, dtype, ("assign",))
    call.require_arithmetic(reduce, dtype, dtype != np.bool_)
    return reduce


@like_x
def _write(
    call: Call,
    index: Index,
    unique: bool,
    reduce: str,
    x: Array,
    values: Array,
    count: Array | None,
    arrays: Arrays,
) -> Array:
    reduce, cells = _reduction(call, reduce, x.dtype), Subscript(call, index, x, arrays)
    real = None if count is None else subscript_updates.first_values(cells, values, count)
    return subscript_updates.write(cells, values.astype(x.dtype), reduce, unique, real)


@like_x
def _move(
    call: Call,
    index: Index,
    its_index: Index,
    unique: bool,
    reduce: str,
    x: Array,
    source: Array,
    arrays: Arrays,
    its_arrays: Arrays,
) -> Array:
    target, selection = (
        Subscript(call, index, x, arrays),
        Subscript(call, its_index, source, its_arrays),
    )
    return subscript_updates.move(target, selection, _reduction(call, reduce, x.dtype), unique)


@like_x
def _read(
    call: Call, index: Index, size: int | None, x: Array, fill: Array | None, arrays: Arrays
) -> Array:
    cells = Subscript(call, index, x, arrays)
    if size is None and cells.has_unknown_length:
        raise TypeError(f"{call.name}: size is needed when a mask is traced, as shapes are static")
    if size is not None and not cells.has_unknown_length:
        raise ValueError(f"{call.name}: size is {size}, but no mask decides the result's length")
    return cells.read(size, fill)
