"""The table of calls that every transformation is crossed with.

Axes have letters: b and f are batch and feature axes, e is the scattered axis, n the one that is
indexed, k a selection's, and 1 has size 1.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import pytest

import jax_maskops as mo

SIZES = {"b": 4, "f": 2, "e": 8, "n": 6, "k": 4, "1": 1}
N, K = SIZES["n"], SIZES["k"]


def shape_of(axes):
    return tuple(SIZES[axis] for axis in axes)


@dataclasses.dataclass(frozen=True)
class Case:
    """`signature` lists the arguments' axes, then the result's. # marks indices and ? a mask."""

    name: str  # the public function's, then any detail
    signature: str
    call: Callable
    linear: bool = False  # in its float arguments together
    selected: int = K  # the cells that a mask selects
    counts_along: str = ""  # batch or feature axes that a running count crosses
    checks: bool = True
    has_kernels: bool = True
    sums_along: str = ""  # those that the result is a sum over

    @property
    def function(self):
        return self.name.split("-")[0]

    @property
    def _specs(self):
        return self.signature.split("->")[0].split()

    @property
    def axes(self):
        return [spec.lstrip("#?") for spec in self._specs]

    @property
    def result_axes(self):
        return self.signature.split("->")[1].strip()

    @property
    def floats(self):
        return [at for at, spec in enumerate(self._specs) if spec[0] not in "#?"]

    @property
    def differentiable(self):
        return "_arg" not in self.name and self.name != "nonzero"

    def arguments(self, mode="raise", seed=0, dtype=np.float32):
        """With duplicates and a zero. Those for "drop" have a bad index, or select too much."""
        random = np.random.default_rng(seed)
        arrays = []
        for spec, axes in zip(self._specs, self.axes, strict=True):
            size = math.prod(shape_of(axes))
            if spec[0] == "#":
                array = random.integers(0, N - 1, size, np.int32)
                array[-1] = N + 1 if mode == "drop" else array[-1]
            elif spec[0] == "?":
                array = random.permutation(size) < self.selected + (mode == "drop")
            else:
                array = random.uniform(-2, 2, size).astype(dtype)
                array[len(arrays) % size] *= bool(arrays)
            arrays.append(array.reshape(shape_of(axes)))
        return arrays

    def cotangent(self, seed=0):
        random = np.random.default_rng(seed + 100)
        return random.uniform(-2, 2, shape_of(self.result_axes)).astype(np.float32)

    def bound(self, mode="raise", implementation=None):
        options = {"mode": mode} if self.function.rstrip("_") != "masked_fill" else {}
        return functools.partial(self.call, implementation=implementation, **options)

    def of_floats(self, function, arguments):
        """The function of its float arguments alone."""

        def partial(*floats):
            replaced = dict(zip(self.floats, floats, strict=True))
            return function(*(replaced.get(at, given) for at, given in enumerate(arguments)))

        return partial, [arguments[at] for at in self.floats]

    def with_gradients(self, function):
        """(cotangent, arguments...) -> [result, gradients...]"""

        def both(cotangent, *arguments):
            if not self.differentiable:
                return [function(*arguments)]
            partial, floats = self.of_floats(function, arguments)
            result, pullback = jax.vjp(partial, *floats)
            return [result, *pullback(cotangent)]

        return both

    def inputs(self, mode="raise", seed=0):
        return [self.cotangent(seed), *self.arguments(mode, seed)]

    @functools.cached_property
    def expected(self):
        """`with_gradients` on one device, which test_derivatives holds to finite differences."""
        return jax.jit(self.with_gradients(self.bound("drop", "ffi")))


def _along(function, *args, **keywords):
    return lambda x, *arrays, **options: function(x, 1, *arrays, *args, **keywords, **options)


def _at(method):
    return lambda x, i, values, **options: getattr(mo.at(x)[:, i], method)(values, **options)


def _nonzero(x, mask, **options):
    x = mo.masked_fill(x, ~mask, 0, implementation="xla")
    return mo.nonzero(x, size=K, as_tuple=True, **options)[1].astype(np.int32)


def _repeated(x, mask, **options):
    return mo.repeat_interleave(x, 2 * mask.astype(np.int32), 1, output_size=2 * K, **options)


def _weighted(data, senders, receivers, weights, **options):
    return mo.gather_segment_sum(data, senders, receivers, N, weights=weights, **options)


def _neighbours(reduce):
    def call(data, senders, receivers, weights, **options):
        ends = senders, receivers, N, reduce
        return mo.gather_segment_reduce(data, *ends, weights=weights, fill_value=0, **options)

    return call


def _ordered(call, reduces=None, reads=None):
    """The call with Segments for the ids at these positions. Those that read index the data."""

    def with_segments(*arrays, **options):
        counts = {reduces: N, reads: arrays[0].shape[0]}
        given = [
            mo.Segments(array, counts[at], **options) if at in counts else array
            for at, array in enumerate(arrays)
        ]
        return call(*given, **options)

    return with_segments


def _segments(function, result="nbf", linear=False):
    call = functools.partial(function, num_segments=N)
    return Case(function.__name__, f"ebf #e -> {result}", call, linear)


def _updates(suffix):
    """The functions that have an in-place form, whose names end in the suffix."""

    def case(name, signature, adapt=lambda function: function, **fields):
        function, dash, detail = name.partition("-")
        call = adapt(getattr(mo, function + suffix))

        def on_ref(x, *arrays, **options):
            ref = jax.new_ref(x)
            call(ref, *arrays, **options)
            return ref[...]

        return Case(
            function + suffix + dash + detail, signature, on_ref if suffix else call, **fields
        )

    elements, slices = "bnf #bef bef -> bnf", "bnf #e bef -> bnf"
    return [
        case("masked_fill", "bnf ?bn1 b1f -> bnf", linear=True, checks=False),
        case("masked_scatter", "bnf ?bn1 kf -> bnf", linear=True, counts_along="b"),
        case("scatter", elements, _along, linear=True),
        case("scatter_add", elements, _along, linear=True),
        case("scatter_reduce-prod", elements, lambda f: _along(f, "prod")),
        case(
            "put_along_axis-amin",
            "bnf #be1 bef -> bnf",
            lambda f: functools.partial(f, axis=1, reduce="amin", include_self=False),
        ),
        case("index_add", slices, lambda f: _along(f, alpha=0.5), linear=True),
        case("index_reduce-mean", slices, lambda f: _along(f, "mean")),
        case("index_copy", slices, _along, linear=True),
        case(
            "index_fill",
            "bnf #e 1 -> bnf",
            lambda f: lambda x, i, value, **options: f(x, 1, i, value[0], **options),
            linear=True,
        ),
        case(
            "index_put",
            slices,
            lambda f: (
                lambda x, i, values, **options: f(x, (slice(None), i), values, True, **options)
            ),
            linear=True,
        ),
    ]


FUNCTIONAL = [
    *_updates(""),
    Case("masked_fill-broadcast", "nf ?bn1 1 -> bnf", mo.masked_fill, linear=True, checks=False),
    Case("masked_scatter-cells", "bf ?bf k -> bf", mo.masked_scatter, True, counts_along="bf"),
    Case(
        "masked_select",
        "bnf ?bnf -> k",
        functools.partial(mo.masked_select, size=K),
        linear=True,
        counts_along="bf",
    ),
    Case("gather", "bnf #bef -> bef", _along(mo.gather), linear=True),
    Case("index_select", "bnf #e -> bef", _along(mo.index_select), linear=True),
    Case("at-multiply", "bnf #e bef -> bnf", _at("multiply")),
    Case("at-max", "bnf #e bef -> bnf", _at("max")),
    Case(
        "at-get",
        "bnf #e -> bef",
        lambda x, i, **options: mo.at(x)[:, i].get(fill_value=3, **options),
    ),
    Case(
        "at-steps-set",
        "bnnf #e bf -> bnnf",
        lambda x, i, v, **options: mo.at(x)[:, ::-2, i].set(v[:, None, None], **options),
        linear=True,
    ),
    Case("at-mask-set", "bnf ?n bkf -> bnf", _at("set"), linear=True),
    Case("at-mask-add", "bnf ?n 1k1 -> bnf", _at("add"), linear=True),
    Case("at-mask-min", "bnf ?n b1f -> bnf", _at("min"), checks=False),
    Case(
        "at-mask-get",
        "bnf ?bn -> kf",
        lambda x, mask, **options: mo.at(x)[mask].get(K, fill_value=3, **options),
        counts_along="b",
    ),
    Case("at-subtract", "bnf #e bef -> bnf", _at("subtract"), linear=True),
    Case(
        "at-divide",
        "bnf #e bef -> bnf",
        lambda x, i, v, **options: mo.at(x)[:, i].divide(v + 3, **options),
    ),
    Case(
        "at-mask-apply",
        "bnf ?n -> bnf",
        lambda x, mask, **options: mo.at(x)[:, mask].apply(jax.lax.sin, **options),
        checks=False,
    ),
    Case(
        "at-window-add",
        "bnf #1 b1f -> bnf",
        lambda x, i, v, **options: mo.at(x)[:, jax.ds(i[0], 1)].add(v, **options),
        linear=True,
        has_kernels=False,
    ),
    Case("at-count-set", "bnf ?n bef -> bnf", functools.partial(_at("set"), count=K), linear=True),
    Case(
        "at-move-set",
        "bnf ?n bef ?e -> bnf",
        lambda x, mask, v, real, **options: mo.at(x)[:, mask].set(mo.at(v)[:, real], **options),
        linear=True,
    ),
    Case(
        "at-mixture-add",
        "bnnf ?n bkf -> bnnf",
        lambda x, mask, v, **options: mo.at(x)[:, mask, np.array([2])].add(v, count=K, **options),
        linear=True,
    ),
    Case(
        "take_along_dim",
        "bnf #1ef -> bef",
        functools.partial(mo.take_along_dim, dim=1),
        linear=True,
    ),
    Case("nonzero", "bn ?bn -> k", _nonzero, counts_along="b"),
    Case("bincount", "e #e -> n", lambda w, x, **o: mo.bincount(x, w, length=N, **o), linear=True),
    Case("repeat_interleave", "bnf ?n -> bef", _repeated, linear=True),
    _segments(mo.segment_sum, linear=True),
    _segments(mo.segment_mean),
    _segments(mo.segment_prod),
    Case(
        "segment_max",
        "ebf #e -> nbf",
        functools.partial(mo.segment_max, num_segments=N, fill_value=0),
    ),
    _segments(mo.segment_min),
    _segments(mo.segment_argmax),
    _segments(mo.segment_argmin),
    _segments(mo.segment_logsumexp),
    _segments(mo.segment_softmax, "ebf"),
    Case(
        "gather_segment_sum",
        "nf #e #e -> nf",
        functools.partial(mo.gather_segment_sum, num_segments=N),
        linear=True,
    ),
    Case("gather_segment_sum-weights", "nkbf #e #e e -> nkbf", _weighted),
    Case("gather_segment_sum-heads", "nbf #e #e eb -> nbf", _weighted),
    Case("gather_segment_sum-features", "nbf #e #e e1f -> nbf", _weighted),
    Case("gather_segment_sum-bags", "nbf #ek #e1 ek -> nbf", _weighted),
    Case("gather_segment_reduce-mean", "nbf #e #e ebf -> nbf", _neighbours("mean")),
    Case("gather_segment_reduce-amax", "nbf #e #e eb -> nbf", _neighbours("amax")),
    Case("edge_dot", "nbf #e nbf #e -> eb", mo.edge_dot, sums_along="f"),
    _segments(mo.segment_var),
    _segments(mo.segment_std),
    Case(
        "segment_mean-axis",
        "bef #e -> bnf",
        functools.partial(mo.segment_mean, num_segments=N, axis=1),
    ),
    Case("Segments-sum", "ebf #e -> nbf", _ordered(mo.segment_sum, 1), linear=True),
    Case(
        "Segments-max",
        "ebf #e -> nbf",
        _ordered(functools.partial(mo.segment_max, fill_value=0), 1),
    ),
    Case(
        "Segments-select",
        "nbf #e -> ebf",
        _ordered(lambda x, ids, **options: mo.index_select(x, 0, ids, **options), reads=1),
        linear=True,
    ),
    Case("Segments-messages", "nbf #e #e eb -> nbf", _ordered(_weighted, 2, 1)),
    Case("Segments-amin", "nbf #e #e eb -> nbf", _ordered(_neighbours("amin"), 2, 1)),
]
IN_PLACE = _updates("_")
CASES = FUNCTIONAL + IN_PLACE


def raises_bad_input():
    """JAX reports a kernel's error as a ValueError from a cached call."""
    errors = (jax.errors.JaxRuntimeError, ValueError)
    return pytest.raises(
        errors, match=r"out of range|too short|too small|cannot assign|differs|add up to"
    )


def named(*names):
    by_name = {case.name: case for case in CASES}
    return [by_name[name] for name in names]


def over(cases, where=lambda case: True):
    chosen = [case for case in cases if where(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


def assert_close(found, expected, tolerance=1e-5):
    found, expected = jax.tree.leaves(found), jax.tree.leaves(expected)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, equal_nan=False, strict=True)
