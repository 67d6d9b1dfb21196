"""Each operation three ways: ours, the plain JAX formulations, and torch.

Every builder takes NumPy inputs. Contenders get them as arguments, first the one they update.
"""

import dataclasses
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_maskops as mo

Function = Callable[..., Any]
Array = np.ndarray

METHODS = {"assign": "set", "sum": "add", "prod": "multiply", "amax": "max", "amin": "min"}


# Our functions, with each update replaced by its underscore form.
ON_REFS = types.SimpleNamespace(
    **{name[:-1]: getattr(mo, name) for name in mo.__all__ if name.endswith("_")}
)


@dataclasses.dataclass
class Problem:
    arrays: Sequence[Array]
    ours: Function  # also takes mode=, and for an update with an underscore form, mo=ON_REFS
    plain: Sequence[Function]
    torch: Function | None  # takes the torch module first
    touched: int | None = None  # bytes that an update in place must move
    reads_part: bool = False  # of x, at most as much as it returns
    split: Sequence[int] = ()  # the arrays whose first axis is divided over a mesh
    # Peers with a structure of their own. Each builds it from the arrays, and returns a runner.
    specialists: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    # The ids that ours get as a Segments: its count, by their position among the arrays.
    ordered: Mapping[int, int] = dataclasses.field(default_factory=dict)


def _wide(array: jax.Array) -> jax.Array:
    half = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
    return array.astype(jnp.float32) if half else array


def _torch_wide(function: Function, reduce: str) -> Function:
    """Sums of half precision accumulate in f32, as ours do."""

    def widened(torch: Any, *tensors: Any) -> Any:
        if reduce in ("assign", "amax", "amin") or tensors[0].element_size() != 2:
            return function(torch, *tensors)
        wide = [t.float() if t.is_floating_point() else t for t in tensors]
        return function(torch, *wide).to(tensors[0].dtype)

    return widened


def _reduce_at(x: jax.Array, index: Any, updates: jax.Array, reduce: str) -> jax.Array:
    if reduce == "mean":
        total = _wide(x).at[index].add(_wide(updates))
        count = jnp.ones(x.shape, jnp.int32).at[index].add(1)
        return (total // count if x.dtype.kind == "i" else total / count).astype(x.dtype)
    if reduce in ("sum", "prod"):
        return getattr(_wide(x).at[index], METHODS[reduce])(_wide(updates)).astype(x.dtype)
    return getattr(x.at[index], METHODS[reduce])(updates)


def along(index: jax.Array, axis: int) -> tuple[jax.Array, ...]:
    grid = jnp.indices(index.shape, jnp.int32, sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


def masked_fill(x: Array, mask: Array, around: Function = lambda fill, x: fill(x)) -> Problem:
    return Problem(
        [x, mask],
        lambda x, m, mode=None, mo=mo: around(lambda x: mo.masked_fill(x, m, -9), x),
        [lambda x, m: around(lambda x: jnp.where(m, -9, x), x)],
        lambda torch, x, m: x.masked_fill(m, -9),
    )


def _row_shape(x: Any, mask: Any) -> tuple[int, ...]:
    return x.shape[max((at + 1 for at, n in enumerate(mask.shape) if n > 1), default=0) :]


def _cells(x: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """x as rows, and one mask value for each."""
    row = _row_shape(x, mask)
    cells = jnp.broadcast_to(mask, x.shape[: x.ndim - len(row)] + (1,) * len(row))
    return x.reshape(-1, math.prod(row)), cells.ravel()


def masked_scatter(x: Array, mask: Array, source: Array) -> Problem:
    def by_cumsum(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
        rows, cells = _cells(x, mask)
        place = jnp.cumsum(cells, dtype=jnp.int32) - 1
        taken = source.reshape(-1, rows.shape[1]).at[place].get(mode="clip")
        return jnp.where(cells[:, None], taken, rows).reshape(x.shape)

    def by_nonzero(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
        rows, cells = _cells(x, mask)
        source = source.reshape(-1, rows.shape[1])
        (where,) = jnp.nonzero(cells, size=len(source), fill_value=len(rows))
        return rows.at[where].set(source, mode="drop", unique_indices=True).reshape(x.shape)

    def by_place(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
        return jnp.place(x, jnp.broadcast_to(mask, x.shape), source, inplace=False)

    plain = [by_cumsum, by_nonzero, by_place][: 2 + (mask.shape == x.shape)]
    return Problem(
        [x, mask, source],
        lambda x, m, v, mode="raise", mo=mo: mo.masked_scatter(x, m, v, mode=mode),
        plain,
        lambda _, x, m, v: x.masked_scatter(m, v),
    )


def masked_select(x: Array, mask: Array) -> Problem:
    size = int(np.count_nonzero(mask)) * (x.size // mask.size)

    def by_cumsum(x: jax.Array, mask: jax.Array) -> jax.Array:
        rows, cells = _cells(x, mask)
        count = size // rows.shape[1]
        place = jnp.where(cells, jnp.cumsum(cells, dtype=jnp.int32) - 1, count)
        packed = jnp.zeros((count, rows.shape[1]), x.dtype)
        return packed.at[place].set(rows, mode="drop", unique_indices=True).ravel()

    def by_compress(x: jax.Array, mask: jax.Array) -> jax.Array:
        rows, cells = _cells(x, mask)
        return rows[jnp.nonzero(cells, size=size // rows.shape[1])].ravel()

    def by_extract(x: jax.Array, mask: jax.Array) -> jax.Array:
        return jnp.extract(mask, x, size=size)

    return Problem(
        [x, mask],
        lambda x, m, mode="raise": mo.masked_select(x, m, size=size, mode=mode),
        [by_cumsum, by_compress, by_extract][: 2 + (mask.shape == x.shape)],
        lambda _, x, m: x.masked_select(m),
    )


def boolean_set(x: Array, mask: Array, source: Array) -> Problem:
    """The mask covers x's leading axes."""
    padded = (..., *[None] * (x.ndim - mask.ndim))
    plain = masked_scatter(x, mask[padded], source).plain
    return Problem(
        [x, mask, source],
        lambda x, m, v, mode="raise": mo.at(x)[m].set(v, mode=mode),
        [lambda x, m, v, f=f: f(x, m[padded], v) for f in plain],
        lambda _, x, m, v: x.index_put((m,), v),
    )


def boolean_get(x: Array, mask: Array) -> Problem:
    """The mask covers x's leading axes."""
    padded, size = (..., *[None] * (x.ndim - mask.ndim)), int(np.count_nonzero(mask))
    plain = masked_select(x, mask[padded]).plain
    return Problem(
        [x, mask],
        lambda x, m, mode="raise": mo.at(x)[m].get(size, mode=mode),
        [lambda x, m, f=f: f(x, m[padded]).reshape(size, *x.shape[m.ndim :]) for f in plain],
        lambda _, x, m: x[m],
    )


def scatter(x: Array, axis: int, index: Array, src: Array, reduce: str) -> Problem:
    def ours(x: Any, index: Any, src: Any, mode: Any = "raise", mo: Any = mo) -> jax.Array:
        if reduce == "sum":
            return mo.scatter_add(x, axis, index, src, mode=mode)
        if reduce == "assign":
            return mo.scatter(x, axis, index, src, mode=mode)
        return mo.scatter_reduce(x, axis, index, src, reduce, mode=mode)

    def by_vmap(x: jax.Array, index: jax.Array, src: jax.Array) -> jax.Array:
        line = lambda x, index, src: _reduce_at(x, index, src, reduce)  # noqa: E731
        return jax.vmap(line, 1 - axis, 1 - axis)(x, index, src)

    def in_torch(_: Any, x: Any, index: Any, src: Any) -> Any:
        if reduce in ("assign", "sum"):
            return (x.scatter if reduce == "assign" else x.scatter_add)(axis, index, src)
        return x.scatter_reduce(axis, index, src, reduce)

    plain = [lambda x, i, src: _reduce_at(x, along(i, axis), src, reduce), by_vmap]
    touched = index.nbytes + 3 * src.nbytes
    torch = _torch_wide(in_torch, reduce)
    return Problem([x, index, src], ours, plain[: 1 + (x.ndim == 2)], torch, touched)


def put_along_axis(x: Array, axis: int, index: Array, src: Array, reduce: str) -> Problem:
    def ours(x: Any, index: Any, src: Any, mode: Any = "raise", mo: Any = mo) -> jax.Array:
        return mo.put_along_axis(x, index, src, axis, reduce, mode=mode)

    return dataclasses.replace(scatter(x, axis, index, src, reduce), ours=ours)


def broadcast_index_add(x: Array, index: Array, src: Array) -> Problem:
    def ours(x: Any, index: Any, src: Any, mode: Any = "raise") -> jax.Array:
        return mo.scatter_add(x, 0, jnp.broadcast_to(index[:, None], src.shape), src, mode=mode)

    return Problem(
        [x, index, src],
        ours,
        [lambda x, index, src: x.at[index].add(src)],
        lambda _, x, index, src: x.scatter_add(0, index[:, None].expand_as(src), src),
    )


def gather(x: Array, axis: int, index: Array) -> Problem:
    return Problem(
        [x, index],
        lambda x, i, mode="raise": mo.gather(x, axis, i, mode=mode),
        [lambda x, i: jnp.take_along_axis(x, i, axis), lambda x, i: x[along(i, axis)]],
        lambda _, x, i: x.gather(axis, i),
        reads_part=True,
    )


def index_update(x: Array, axis: int, index: Array, source: Array, reduce: str) -> Problem:
    def ours(x: Any, index: Any, source: Any, mode: Any = "raise", mo: Any = mo) -> jax.Array:
        if reduce in ("assign", "sum"):
            function = mo.index_add if reduce == "sum" else mo.index_copy
            return function(x, axis, index, source, mode=mode)  # type: ignore[operator]
        return mo.index_reduce(x, axis, index, source, reduce, mode=mode)

    def in_torch(_: Any, x: Any, index: Any, source: Any) -> Any:
        if reduce in ("assign", "sum"):
            return (x.index_copy if reduce == "assign" else x.index_add)(axis, index, source)
        spread = index.reshape([-1 if at == axis else 1 for at in range(x.ndim)]).expand_as(source)
        return x.scatter_reduce(axis, spread, source, reduce)

    plain = [lambda x, i, v: _reduce_at(x, (*[slice(None)] * axis, i), v, reduce)]
    return Problem(
        [x, index, source], ours, plain, _torch_wide(in_torch, reduce), 3 * source.nbytes
    )


def index_fill(x: Array, axis: int, index: Array) -> Problem:
    return Problem(
        [x, index],
        lambda x, i, mode="raise", mo=mo: mo.index_fill(x, axis, i, 7, mode=mode),
        [lambda x, i: x.at[(*[slice(None)] * axis, i)].set(7)],
        lambda _, x, i: x.index_fill(axis, i, 7),
        x.nbytes // x.shape[axis] * index.size,
    )


def index_select(x: Array, axis: int, index: Array) -> Problem:
    return Problem(
        [x, index],
        lambda x, i, mode="raise": mo.index_select(x, axis, i, mode=mode),
        [lambda x, i: jnp.take(x, i, axis), lambda x, i: jnp.take(x, i, axis, mode="clip")],
        lambda _, x, i: x.index_select(axis, i),
        reads_part=True,
    )


def put(x: Array, index_of: Function, indices: Sequence[Array], values: Array) -> Problem:
    """x[index_of(*indices)] = values."""

    def in_torch(_: Any, x: Any, values: Any, *indices: Any) -> Any:
        x = x.clone()
        x[index_of(*indices)] = values
        return x

    return Problem(
        [x, values, *indices],
        lambda x, v, *i, mode="raise", mo=mo: mo.index_put(x, index_of(*i), v, mode=mode),
        [lambda x, v, *i: x.at[index_of(*i)].set(v)],
        in_torch,
        2 * values.nbytes,
    )


def at_update(x: Array, index_of: Function, index: Array, values: Array, reduce: str) -> Problem:
    def ours(x: Any, values: Any, index: Any, mode: Any = "raise") -> jax.Array:
        return getattr(mo.at(x)[index_of(index)], METHODS[reduce])(values, mode=mode)

    plain = [lambda x, v, i: _reduce_at(x, index_of(i), v, reduce)]
    return Problem([x, values, index], ours, plain, None, 3 * values.nbytes)


def at_get(x: Array, index_of: Function, index: Array) -> Problem:
    return Problem(
        [x, index],
        lambda x, i, mode="raise": mo.at(x)[index_of(i)].get(mode=mode),
        [lambda x, i: x[index_of(i)]],
        None,
        reads_part=True,
    )


def plain_segments(kind: str, data: jax.Array, ids: jax.Array, count: int) -> jax.Array:
    def reduced(name: str, values: jax.Array) -> jax.Array:
        return getattr(jax.ops, f"segment_{name}")(values, ids, count)

    column = (slice(None), *[None] * (data.ndim - 1))
    if kind in ("max", "min"):
        return reduced(kind, data)
    if kind in ("argmax", "argmin"):
        rows = jnp.arange(len(data), dtype=jnp.int32)[column]
        first = reduced("min", jnp.where(data == reduced(kind[3:], data)[ids], rows, len(data)))
        return jnp.where(first < len(data), first, -1)
    wide = _wide(data)
    if kind in ("sum", "prod"):
        return reduced(kind, wide).astype(data.dtype)
    if kind == "mean":
        total, n = reduced("sum", wide), jnp.maximum(reduced("sum", jnp.ones_like(ids)), 1)[column]
        return (total // n if data.dtype.kind == "i" else total / n).astype(data.dtype)
    top = reduced("max", jax.lax.stop_gradient(wide))
    terms = jnp.exp(wide - top[ids])
    total = reduced("sum", terms)
    return (terms / total[ids] if kind == "softmax" else jnp.log(total) + top).astype(data.dtype)


def _torch_segments(torch: Any, kind: str, data: Any, ids: Any, count: int) -> Any:
    shape = (count, *data.shape[1:])
    spread = ids.reshape(-1, *[1] * (data.ndim - 1)).expand_as(data)

    def reduced(name: str, values: Any, empty: float) -> Any:
        start = values.new_full(shape, empty)
        if name == "sum":
            return start.index_add_(0, ids, values)
        return start.scatter_reduce_(0, spread, values, name, include_self=False)

    if kind in ("max", "min"):
        limits = (-math.inf, math.inf) if data.is_floating_point() else (-(2**31), 2**31 - 1)
        return reduced(f"a{kind}", data, limits[kind == "min"])
    if kind in ("sum", "mean", "prod"):
        return reduced(kind, data, int(kind == "prod"))
    top = reduced("amax", data.detach(), -math.inf)
    terms = torch.exp(data - top.index_select(0, ids))
    total = reduced("sum", terms, 0)
    return terms / total.index_select(0, ids) if kind == "softmax" else total.log() + top


def segment(kind: str, data: Array, ids: Array, count: int) -> Problem:
    in_torch = _torch_wide(lambda torch, d, i: _torch_segments(torch, kind, d, i, count), "sum")
    return Problem(
        [data, ids],
        lambda d, i, mode="raise": getattr(mo, f"segment_{kind}")(d, i, count, mode=mode),
        [lambda d, i: plain_segments(kind, d, i, count)],
        None if kind.startswith("arg") else in_torch,
    )


def messages(data: Array, weights: Array, senders: Array, receivers: Array) -> Problem:
    count = len(data)

    def plain(data: Any, weights: Any, senders: Any, receivers: Any) -> jax.Array:
        sent = _wide(weights).reshape(len(senders), -1) * _wide(data)[senders]
        return jax.ops.segment_sum(sent, receivers, count).astype(data.dtype)

    def in_torch(torch: Any, data: Any, weights: Any, senders: Any, receivers: Any) -> Any:
        sent = weights.reshape(len(senders), -1) * data.index_select(0, senders)
        return torch.zeros_like(data).index_add_(0, receivers, sent)

    return Problem(
        [data, weights, senders, receivers],
        lambda d, w, s, r, mode="raise": mo.gather_segment_sum(
            d, s, r, count, weights=w, mode=mode
        ),
        [plain],
        _torch_wide(in_torch, "sum"),
    )


def bags(table: Array, tokens: Array, bag_of: Array, count: int) -> Problem:
    """Bags of one length."""
    return Problem(
        [table, tokens, bag_of],
        lambda x, t, b, mode="raise": mo.gather_segment_sum(x, t, b, count, mode=mode),
        [lambda x, t, _: x[t.reshape(count, -1)].sum(1)],
        None,
    )


def neighbour_max(data: Array, senders: Array, receivers: Array) -> Problem:
    """A node without neighbours gives 0."""

    def ours(data: Any, *ends: Any, mode: Any = "raise") -> jax.Array:
        return mo.gather_segment_reduce(data, *ends, len(data), "amax", fill_value=0, mode=mode)

    def plain(data: Any, senders: Any, receivers: Any) -> jax.Array:
        top = jax.ops.segment_max(data[senders], receivers, len(data))
        return jnp.where(top == -jnp.inf, 0, top)

    return Problem([data, senders, receivers], ours, [plain], None)


def edge_dot(a: Array, a_ids: Array, b: Array, b_ids: Array) -> Problem:
    return Problem(
        [a, a_ids, b, b_ids], mo.edge_dot, [lambda a, i, b, j: (a[i] * b[j]).sum(-1)], None
    )
