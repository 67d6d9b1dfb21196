"""Random valid calls of every function, and how results are compared."""

import dataclasses
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import jax_maskops as mo

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
NUMBERS = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]
TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 2e-5, "complex64": 2e-5}

both_routes = pytest.mark.parametrize(
    "route", [{"implementation": "ffi"}, {"implementation": "xla"}], ids=["ffi", "xla"]
)


def seeded(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def x64_for(dtype):
    return jax.enable_x64(dtype in ("int64", "uint64", "float64", "complex128"))


def assert_matches(got, expected, note=""):
    """Same shape and dtype, and the same values up to the rounding of a floating sum."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), note
    if got.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, expected, err_msg=note)
    tolerance = TOLERANCES.get(got.dtype.name, 1e-12)
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(
        got.astype(wide), expected.astype(wide), tolerance, tolerance, err_msg=note
    )


def assert_equals(got, expected):
    """Exactly the values of a nested list."""
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_array_equal(np.ravel(got).tolist(), np.ravel(expected))


def dtypes_of(name, reduce=None):
    """The dtypes that a function takes with that reduction."""
    if name in ("segment_softmax", "segment_logsumexp", "segment_var", "segment_std"):
        return FLOATS
    if reduce in ("amax", "amin") or name.endswith(("max", "min")):
        return NUMBERS[:-2]
    if reduce == "mean" or name == "segment_mean":
        return NUMBERS[1:]
    computes = reduce or "segment" in name or name.endswith(("add", "bincount", "dot"))
    return NUMBERS if computes else NUMBERS + FLOAT8


@dataclasses.dataclass
class Case:
    name: str
    args: list
    kwargs: dict
    ordered: dict = dataclasses.field(default_factory=dict)  # counts of Segments, by position

    def expected(self):
        return getattr(reference, self.name)(*self.args, **self.kwargs)

    def run(self, **options):
        if self.name == "masked_fill":
            options.pop("mode", None)
        args = [
            mo.Segments(arg, self.ordered[at], **options) if at in self.ordered else arg
            for at, arg in enumerate(self.args)
        ]
        return getattr(mo, self.name)(*args, **self.kwargs, **options)

    def arrays(self):
        """The array arguments, by position or keyword."""
        named = {**dict(enumerate(self.args)), **self.kwargs}
        return {str(key): v for key, v in named.items() if isinstance(v, np.ndarray)}

    def replaced(self, arrays):
        args = [arrays.get(str(at), arg) for at, arg in enumerate(self.args)]
        kwargs = {key: arrays.get(key, value) for key, value in self.kwargs.items()}
        return Case(self.name, args, kwargs, self.ordered)

    def jitted(self, **options):
        return jax.jit(lambda arrays: self.replaced(arrays).run(**options))(self.arrays())


class Draw:
    """Random arguments.

    `padded` adds what only mode="drop" allows, and `odd` adds NaN, infinities, ties, extreme
    integers, 0-d arrays and empty axes.
    """

    def __init__(self, rng, dtype, *, padded=False, odd=False, index_dtypes=INTEGERS):
        self.rng, self.dtype, self.padded, self.odd = rng, jnp.dtype(dtype), padded, odd
        self.index_dtypes = index_dtypes

    def case(self, name, reduce=None):
        family = "segments" if name.startswith("segment") else name
        args, kwargs = getattr(self, family)(reduce)
        if name in ("segment_max", "segment_min") and self.coin():
            kwargs["fill_value"] = 1
        if name in ("segment_var", "segment_std"):
            kwargs["ddof"] = self.pick([0, 1])
        return Case(name, list(args), kwargs)

    def case_with_segments(self, name, reduce=None):
        """A case in which at least one vector of ids is a Segments."""
        while True:
            case = self.case(name, reduce)
            sizes = {
                at: size for at, size in indexed_sizes(case).items() if case.args[at].ndim == 1
            }
            if ordered := {at: size for at, size in sizes.items() if self.coin(0.7)}:
                return dataclasses.replace(case, ordered=ordered)

    def coin(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self, most=4):
        return 0 if self.odd and self.coin(0.04) else int(self.rng.integers(1, most + 1))

    def shape(self, least_rank=1):
        rank = 0 if self.odd and self.coin(0.08) else self.pick([1, 2, 2, 3])
        shape = [self.size() for _ in range(max(rank, least_rank))]
        if shape and self.odd and self.coin(0.2):
            shape[-1] = self.pick([17, 35])
        return tuple(shape)

    def thinned(self, shape, keep_rank=False):
        """A shape that broadcasts to this one."""
        shape = tuple(1 if self.coin(0.3) else size for size in shape)
        return shape if keep_rank or self.coin(0.7) else shape[1:]

    def values(self, shape):
        rng, dtype = self.rng, self.dtype
        if dtype == np.bool_:
            return self.mask(shape)
        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            low, high = (info.min, info.max) if self.odd and self.coin() else (max(info.min, -4), 4)
            return rng.integers(low, high, shape, dtype, endpoint=True)
        values = rng.normal(size=shape)
        if dtype.kind == "c":
            values = values + 1j * rng.normal(size=shape)
        elif self.odd:
            specials = rng.choice([np.nan, np.inf, -np.inf, -np.inf, 0.0, -0.0, 1, 1], shape)
            values = np.where(rng.random(shape) < self.pick([0, 0.1, 0.5]), specials, values)
        return np.asarray(values).astype(dtype)

    def mask(self, shape):
        return np.asarray(self.rng.random(shape) < self.pick([0.3, 0.6, 0.6, 1]))

    def index(self, shape, bound, wraps=False):
        info = np.iinfo(self.pick(self.index_dtypes))
        low = max(-bound, info.min) if wraps else 0
        index = self.rng.integers(low, max(bound, 1), shape, info.dtype)
        if not self.padded:
            return index
        bad = [bound, low - 1, info.min, info.max, 2**32 + 1, -(2**31), 2**31]
        bad = [at for at in bad if info.min <= at <= info.max and not low <= at < bound]
        padding = self.rng.choice(np.array(bad, info.dtype), shape)
        return np.where(self.rng.random(shape) < 0.3, padding, index)

    def length(self, bound):
        """Of an index into an axis, which must be empty with the axis unless it may be padding."""
        return self.size(7) if bound or self.padded else 0

    def masked(self):
        shape = self.shape(0)
        x, mask = self.values(self.thinned(shape)), self.mask(self.thinned(shape))
        selected = np.broadcast_arrays(x, mask)[1]
        room = int(selected.sum() + self.rng.integers(-3 if self.padded else 0, 3))
        return x, mask, selected.shape, max(room, 0)

    def masked_fill(self, _):
        x, mask, shape, _ = self.masked()
        return (x, mask, self.values(self.thinned(shape) if self.coin() else ())), {}

    def masked_scatter(self, _):
        x, mask, shape, room = self.masked()
        row = shape[-1:] if self.coin() and all(shape) else ()
        return (x, mask, self.values((-(-room // int(np.prod(row))), *row))), {}

    def masked_select(self, _):
        x, mask, _, room = self.masked()
        return (x, mask), {"size": room, "fill_value": self.pick([0, 1])}

    def along(self):
        """x, a dim, and x's shape with at least one axis."""
        x = self.values(self.shape(0))
        sizes = x.shape or (1,)
        return x, int(self.rng.integers(-len(sizes), len(sizes))), sizes

    def elements(self, wraps=False):
        x, dim, sizes = self.along()
        shape = [size - (size > 1 and self.coin(0.3)) for size in sizes]
        shape[dim] = self.length(sizes[dim])
        src = self.values(() if self.coin(0.15) else [size + self.coin(0.3) for size in shape])
        return x, dim, self.index(shape, sizes[dim], wraps), src

    def scatter(self, reduce):
        return self.elements(), {"reduce": reduce}

    def scatter_add(self, _):
        return self.elements(), {}

    def scatter_reduce(self, reduce):
        return (*self.elements(), reduce), {"include_self": self.coin()}

    def gather(self, _):
        return self.elements()[:3], {}

    def put_along_axis(self, reduce):
        options = {"reduce": reduce or "assign", "include_self": self.coin()}
        if self.coin(0.3):
            x, dim, index, src = self.elements(wraps=True)
            return (x, index, src, dim), {**options, "broadcast": False}
        x, dim, sizes = self.along()
        full = [2 if size == 1 and self.coin() else size for size in sizes]
        shape = list(self.thinned(full, keep_rank=True))
        shape[dim] = self.length(sizes[dim])
        full = np.broadcast_shapes(shape, reference.moved(sizes, dim, 1))
        values = self.values(self.thinned(full))
        return (x, self.index(shape, sizes[dim], True), values, dim), options

    def take_along_dim(self, _):
        x, dim, sizes = self.along()
        full = [2 if size == 1 and self.coin() else size for size in sizes]
        shape = reference.moved(self.thinned(full, keep_rank=True), dim, self.length(sizes[dim]))
        return (x, self.index(shape, sizes[dim], True), dim), {}

    def nonzero(self, _):
        shape = self.shape(0)
        x = np.where(self.mask(shape), self.values(shape), np.zeros((), self.dtype))
        size = np.count_nonzero(x != 0) + self.rng.integers(-3 if self.padded else 0, 3)
        return (x,), {"size": max(int(size), 0)}

    def bincount(self, _):
        length = self.size()
        x = self.index((self.length(length),), length)
        return (x, self.values(x.shape) if self.coin(0.8) else None), {"length": length}

    def repeat_interleave(self, _):
        x, dim, sizes = self.along()
        dim, slices = (None, x.size) if self.coin(0.2) else (dim, sizes[dim])
        repeats = self.index(self.pick([(slices,)] * 3 + [(), (1,)]), 4)
        total = np.broadcast_to(repeats, slices).clip(0, 3).sum()
        size = int(total) + self.padded * int(self.rng.integers(-3, 3))
        return (x, repeats, dim), {"output_size": max(size, 0)}

    def slices(self, wraps=False):
        x, dim, sizes = self.along()
        length = self.length(sizes[dim]) if x.ndim else 1
        index = self.index(() if length == 1 and self.coin() else length, sizes[dim], wraps)
        return x, dim, index, self.values(reference.moved(sizes, dim, length))

    def index_add(self, _):
        return self.slices(), {"alpha": self.pick([1, 3])}

    def index_reduce(self, reduce):
        return (*self.slices(), reduce), {"include_self": self.coin()}

    def index_copy(self, _):
        return self.slices(), {}

    def index_fill(self, _):
        return (*self.slices(wraps=True)[:3], self.values(())), {}

    def index_select(self, _):
        return self.slices()[:3], {}

    def index_put(self, reduce):
        """Never padded, since NumPy names the cells."""
        x = self.values([size or 1 for size in self.shape()])
        length, used = self.size(6), x.shape[: self.size(x.ndim)]
        indices = tuple(self.rng.integers(-size, size, length) for size in used)
        values = self.values(self.thinned(np.shape(x[indices])))
        return (x, indices, values), {"accumulate": reduce == "sum"}

    def segments(self, _):
        count = self.size()
        labelled = (self.length(count), 2)[: 1 + self.coin(0.2)]
        before = (self.size(3),) if self.coin(0.3) else ()
        data = self.values(before + labelled + self.shape()[1:])
        axis = {"axis": self.pick([1, 1 - data.ndim])} if before else {}
        return (data, self.index(labelled, count), count), axis

    def edges(self, senders, receivers):
        """The ids of both ends, which may be bags."""
        shape = (self.length(min(senders, receivers)),)
        if self.coin(0.7):
            return self.index(shape, senders), self.index(shape, receivers)
        return self.index((*shape, 3), senders), self.index(self.thinned((*shape, 3)), receivers)

    def gather_segment_sum(self, _):
        data, count = self.values(self.shape()), self.size()
        ends = self.edges(len(data), count)
        messages = (*ends[0].shape, *data.shape[1:])
        shape = self.thinned(messages, keep_rank=True)[: self.pick([1, 2, 3, 4])]
        return (data, *ends, count), {"weights": self.values(shape)} if self.coin(0.7) else {}

    def gather_segment_reduce(self, reduce):
        args, kwargs = self.gather_segment_sum(reduce)
        if self.coin():
            kwargs["fill_value"] = self.values(
                self.thinned(args[0].shape[1:]) if self.coin() else ()
            )
        return (*args, reduce), kwargs

    def edge_dot(self, _):
        a = self.values(self.shape(2))
        b = self.values((self.size(), *self.thinned(a.shape[1:], keep_rank=True)))
        a_ids, b_ids = self.edges(len(a), len(b))
        return (a, a_ids, b, b_ids), {}


def indexed_sizes(case):
    """The size of the axis that each array of ids indexes, by its position among the arguments."""
    first, *others = case.args
    if case.name.startswith("segment"):
        return {1: others[1]}
    if case.name.startswith("index"):
        return {2: (first.shape or (1,))[others[0]]}
    return (
        {1: len(first), 3: len(others[1])}
        if case.name == "edge_dot"
        else {1: len(first), 2: others[2]}
    )


NOT_OPERATIONS = ("options", "checked", "CheckError", "Segments")
FUNCTIONS = [name for name in mo.__all__ if name not in NOT_OPERATIONS]
# Every function, with each of its reductions.
VARIANTS = [
    *((name, None) for name in FUNCTIONS if not name.endswith(("_", "reduce")) and name != "at"),
    *((name, reduce) for name in ("scatter_reduce", "index_reduce") for reduce in REDUCTIONS),
    *(("put_along_axis", reduce) for reduce in ("add", "mul", "mean", "amax")),
    *(("gather_segment_reduce", reduce) for reduce in ("sum", "mean", "amax", "amin")),
    ("scatter", "multiply"),
    ("index_put", "sum"),
]
every_variant_with_segments = pytest.mark.parametrize(
    ("name", "reduce"),
    [
        (name, reduce)
        for name, reduce in VARIANTS
        if name.startswith(("segment", "gather_", "edge", "index"))
        and name not in ("index_put", "index_fill")
    ],
)
every_variant = pytest.mark.parametrize(("name", "reduce"), VARIANTS)


def raises_at_run_time(match):
    """JAX reports a failed program as a ValueError once it has run before."""
    return pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=match)
