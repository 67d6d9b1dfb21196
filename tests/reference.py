"""The ops as plain loops over NumPy arrays, with the same arguments and no check of them.

All behave as under mode="drop". Arithmetic is on Python numbers, and is rounded once.
"""

import math

import jax
import numpy as np

SPELLINGS = {"add": "sum", "mul": "prod", "multiply": "prod", None: "assign"}


def is_integer(dtype):
    return np.dtype(dtype).kind in "iu"


def stored(value, dtype):
    if is_integer(dtype):
        return np.array(value % 2**64, np.uint64).astype(dtype)
    with np.errstate(over="ignore"):
        return np.array(value).astype(dtype)


def reduced(values, reduce, dtype):
    reduce = SPELLINGS.get(reduce, reduce)
    if reduce == "assign":
        return values[-1]
    if reduce == "prod":
        return math.prod(values)
    if reduce in ("amax", "amin"):
        return (
            math.nan if any(v != v for v in values) else (max if reduce == "amax" else min)(values)
        )
    total = sum(values[1:], values[0])
    if reduce == "sum":
        return total
    return total // len(values) if is_integer(dtype) else total / len(values)


def write(x, updates, reduce, include_self=True):
    """`updates` is (cell of x, value) pairs in order. Cells outside x are dropped."""
    out, arrivals = np.array(x, ndmin=1), {}
    for cell, value in updates:
        if inside(cell, out.shape):
            arrivals.setdefault(cell, []).append(np.asarray(value).item())
    for cell, values in arrivals.items():
        own = [out.item(cell)] if include_self else []
        out[cell] = stored(reduced(own + values, reduce, out.dtype), out.dtype)
    return out.reshape(np.shape(x))


def inside(cell, shape):
    return all(0 <= at < size for at, size in zip(cell, shape, strict=True))


def moved(point, dim, to):
    point = list(point)
    point[dim] = int(to)
    return tuple(point)


def from_the_end(index, size):
    index = int(index)
    return index + size if index < 0 else index


def masked_fill(x, mask, value):
    x, mask = np.broadcast_arrays(x, mask)
    out, value = x.copy(), np.broadcast_to(value, x.shape)
    for cell in np.ndindex(x.shape):
        if mask[cell]:
            out[cell] = value[cell]
    return out


def masked_scatter(x, mask, source):
    x, mask = np.broadcast_arrays(x, mask)
    out = x.copy()
    selected = [cell for cell in np.ndindex(x.shape) if mask[cell]]
    for cell, value in zip(selected, np.ravel(source), strict=False):
        out[cell] = value
    return out


def masked_select(x, mask, size=None, fill_value=0):
    x, mask = np.broadcast_arrays(x, mask)
    selected = [x[cell] for cell in np.ndindex(x.shape) if mask[cell]]
    if size is not None:
        selected = (selected + [fill_value] * size)[:size]
    return np.array(selected, x.dtype)


def scatter_reduce(x, dim, index, src, reduce, include_self=True):
    index = np.atleast_1d(index)
    src = np.broadcast_to(src, index.shape) if np.ndim(src) == 0 else src
    updates = [(moved(p, dim, index[p]), src[p]) for p in np.ndindex(index.shape)]
    return write(x, updates, reduce, include_self)


def scatter(x, dim, index, src, reduce=None):
    return scatter_reduce(x, dim, index, src, reduce)


def scatter_add(x, dim, index, src):
    return scatter_reduce(x, dim, index, src, "sum")


def gather(x, dim, index):
    x, places = np.atleast_1d(x, index)
    out = np.zeros(places.shape, x.dtype)
    for point in np.ndindex(places.shape):
        if inside(cell := moved(point, dim, places[point]), x.shape):
            out[point] = x[cell]
    return out.reshape(np.shape(index))


def put_along_axis(x, indices, values, axis, reduce="assign", include_self=True, broadcast=True):
    sizes, indices = np.shape(x) or (1,), np.atleast_1d(indices)
    if broadcast and indices.size:
        indices = np.broadcast_to(
            indices, np.broadcast_shapes(indices.shape, moved(sizes, axis, 1))
        )
    if (broadcast and indices.size) or np.ndim(values) == 0:
        values = np.broadcast_to(values, indices.shape)
    updates = []
    for point in np.ndindex(indices.shape):
        cell = [0 if size == 1 else at for at, size in zip(point, sizes, strict=True)]
        updates.append(
            (moved(cell, axis, from_the_end(indices[point], sizes[axis])), values[point])
        )
    return write(x, updates, reduce, include_self)


def index_reduce(x, dim, index, source, reduce, include_self=True):
    index, source = np.atleast_1d(index, source)
    updates = [(moved(p, dim, index[p[dim]]), source[p]) for p in np.ndindex(source.shape)]
    return write(x, updates, reduce, include_self)


def index_add(x, dim, index, source, alpha=1):
    return index_reduce(x, dim, index, np.atleast_1d(source).astype(object) * alpha, "sum")


def index_copy(x, dim, index, source):
    return index_reduce(x, dim, index, source, "assign")


def index_fill(x, dim, index, value):
    sizes = np.shape(x) or (1,)
    index = np.array([from_the_end(at, sizes[dim]) for at in np.ravel(index)], object)
    return index_copy(x, dim, index, np.broadcast_to(value, moved(sizes, dim, len(index))))


def index_select(x, dim, index):
    cells, index = np.atleast_1d(x, index)
    out = np.zeros(moved(cells.shape, dim, len(index)), cells.dtype)
    for point in np.ndindex(out.shape):
        if inside(cell := moved(point, dim, index[point[dim]]), cells.shape):
            out[point] = cells[cell]
    return out if np.ndim(x) else out.reshape(())


def take_along_dim(x, indices, dim):
    sizes, lengths = np.shape(x) or (1,), np.shape(indices) or (1,)
    shape = np.broadcast_shapes(moved(sizes, dim, 1), lengths)
    cells = np.broadcast_to(x, moved(shape, dim, sizes[dim]))
    out, spread = np.zeros(shape, x.dtype), np.broadcast_to(indices, shape)
    for point in np.ndindex(shape):
        if 0 <= (at := from_the_end(spread[point], sizes[dim])) < sizes[dim]:
            out[point] = cells[moved(point, dim, at)]
    return out if indices.ndim else out.reshape(())


def default_integer():
    return jax.dtypes.canonicalize_dtype(int)


def nonzero(x, size):
    rows = [cell for cell in np.ndindex(x.shape) if x[cell] != 0]
    return np.array((rows + [x.shape] * size)[:size], default_integer()).reshape(size, x.ndim)


def bincount(x, weights, length):
    weights = np.ones(x.shape, default_integer()) if weights is None else weights
    is_narrow = weights.dtype.kind in "biu" and weights.itemsize < 4
    return segment_sum(weights.astype(default_integer()) if is_narrow else weights, x, length)


def repeat_interleave(x, repeats, dim, output_size):
    x, dim = (x.ravel(), 0) if dim is None or not x.ndim else (x, dim)
    counts = np.broadcast_to(repeats, x.shape[dim]).tolist()
    sources = [at for at, count in enumerate(counts) for _ in range(min(count, output_size))]
    return index_select(x, dim, np.array((sources + [-1] * output_size)[:output_size], int))


def at_update(x, index, values, reduce):
    """`x[index] = values` with a reduction. NumPy names the cells, so they must be in range."""
    cells = np.asarray(np.arange(x.size).reshape(x.shape)[index])
    values = np.broadcast_to(values, cells.shape)
    updates = [((int(cell),), value) for cell, value in zip(cells.flat, values.flat, strict=True)]
    return write(x.ravel(), updates, reduce).reshape(x.shape)


def index_put(x, indices, values, accumulate=False):
    return at_update(x, tuple(indices), values, "sum" if accumulate else "assign")


def segments(data, ids, count):
    """For each cell of a result, the (row number, value) pairs that belong to it."""
    rows = data.reshape(ids.size, *data.shape[ids.ndim :])
    for cell in np.ndindex(count, *rows.shape[1:]):
        own = [row for row, label in enumerate(ids.flat) if int(label) == cell[0]]
        yield cell, [(row, rows.item((row, *cell[1:]))) for row in own]


def per_segment(data, ids, count, function, empty, dtype=None):
    out = np.full((count, *data.shape[ids.ndim :]), empty, dtype or data.dtype)
    for cell, members in segments(data, ids, count):
        if members:
            out[cell] = stored(function(*map(list, zip(*members, strict=True))), out.dtype)
    return out


def segment_reduce(data, ids, count, reduce, empty):
    return per_segment(data, ids, count, lambda _, v: reduced(v, reduce, data.dtype), empty)


def limits(dtype):
    if dtype == np.bool_:
        return False, True
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (-np.inf, np.inf)


def along_any_axis(function):
    def along(data, ids, count, axis=0, **keywords):
        axis %= max(data.ndim, 1)
        labelled, leading = range(axis, axis + ids.ndim), range(ids.ndim)
        out = function(np.moveaxis(data, labelled, leading), ids, count, **keywords)
        if function.__name__ == "segment_softmax":
            return np.moveaxis(out, leading, labelled)
        return np.moveaxis(out, 0, axis)

    return along


@along_any_axis
def segment_sum(data, ids, count):
    return segment_reduce(data, ids, count, "sum", 0)


@along_any_axis
def segment_mean(data, ids, count):
    return segment_reduce(data, ids, count, "mean", 0)


@along_any_axis
def segment_prod(data, ids, count):
    return segment_reduce(data, ids, count, "prod", 1)


@along_any_axis
def segment_max(data, ids, count, fill_value=None):
    empty = limits(data.dtype)[0] if fill_value is None else fill_value
    return segment_reduce(data, ids, count, "amax", empty)


@along_any_axis
def segment_min(data, ids, count, fill_value=None):
    empty = limits(data.dtype)[1] if fill_value is None else fill_value
    return segment_reduce(data, ids, count, "amin", empty)


def segment_locate(data, ids, count, reduce):
    def first_best(rows, values):
        best = reduced(values, reduce, data.dtype)
        return next(row for row, v in zip(rows, values, strict=True) if v == best or v != v)

    return per_segment(data, ids, count, first_best, -1, np.int32)


@along_any_axis
def segment_argmax(data, ids, count):
    return segment_locate(data, ids, count, "amax")


@along_any_axis
def segment_argmin(data, ids, count):
    return segment_locate(data, ids, count, "amin")


@along_any_axis
def segment_logsumexp(data, ids, count):
    with np.errstate(invalid="ignore"):
        return per_segment(data, ids, count, lambda _, v: np.logaddexp.reduce(v), -np.inf)


@along_any_axis
def segment_softmax(data, ids, count):
    """Logits of +inf share everything evenly."""
    out = np.zeros((ids.size, *data.shape[ids.ndim :]), data.dtype)
    for cell, members in segments(data, ids, count):
        top = reduced([-math.inf] + [value for _, value in members], "amax", data.dtype)
        if top != -math.inf:
            terms = {row: 1 if value == top else math.exp(value - top) for row, value in members}
            for row, term in terms.items():
                out[row, *cell[1:]] = term / sum(terms.values())
    return out.reshape(data.shape)


@along_any_axis
def segment_var(data, ids, count, ddof=0, finish=lambda variance: variance):
    def variance(_, values):
        mean = sum(values) / len(values)
        squares = sum((value - mean) * (value - mean) for value in values)
        return finish(squares / (len(values) - ddof)) if len(values) > ddof else 0

    return per_segment(data, ids, count, variance, 0)


@along_any_axis
def segment_std(data, ids, count, ddof=0):
    return segment_var(data, ids, count, ddof=ddof, finish=math.sqrt)


def gather_segment_reduce(data, source_ids, ids, count, reduce, weights=None, fill_value=None):
    source_ids, ids = np.broadcast_arrays(source_ids, ids)
    shape = (*ids.shape, *data.shape[1:])
    if weights is not None:
        weights = np.broadcast_to(weights.T, shape[::-1]).T
    updates = []
    for edge in np.ndindex(ids.shape):
        sender = int(source_ids[edge])
        for rest in np.ndindex(data.shape[1:]) if 0 <= sender < len(data) else ():
            message = data.item((sender, *rest))
            message *= 1 if weights is None else weights.item((*edge, *rest))
            message = stored(message, data.dtype) if is_integer(data.dtype) else message
            updates.append(((int(ids[edge]), *rest), message))
    if fill_value is None:
        fill_value = limits(data.dtype)[reduce == "amin"] if reduce in ("amax", "amin") else 0
    empty = np.full((count, *data.shape[1:]), fill_value, data.dtype)
    return write(empty, updates, reduce, include_self=False)


def gather_segment_sum(data, source_ids, segment_ids, count, weights=None):
    return gather_segment_reduce(data, source_ids, segment_ids, count, "sum", weights)


def edge_dot(a, a_ids, b, b_ids):
    a_ids, b_ids = np.broadcast_arrays(a_ids, b_ids)
    row = np.broadcast_shapes(a.shape[1:], b.shape[1:])
    a, b = (np.broadcast_to(own, (len(own), *row)) for own in (a, b))
    out = np.zeros((*a_ids.shape, *row[:-1]), a.dtype)
    for edge in np.ndindex(a_ids.shape):
        left, right = int(a_ids[edge]), int(b_ids[edge])
        for head in np.ndindex(row[:-1]) if inside((left, right), (len(a), len(b))) else ():
            pairs = zip(a[left, *head].tolist(), b[right, *head].tolist(), strict=True)
            out[*edge, *head] = stored(sum(x * y for x, y in pairs), a.dtype)
    return out


def gradient(function, x, step=1e-6):
    """Of a real scalar function at a float64 array, by central differences."""
    out = np.zeros(x.shape)
    for cell in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[cell] = step
        out[cell] = (function(np.asarray(x + nudge)) - function(np.asarray(x - nudge))) / (2 * step)
    return out
