"""Single calls that are large enough to fill a GPU, and a few that are not."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from benchmarks import data, lengths, problems, programs
from benchmarks.data import Rng
from benchmarks.problems import Problem

K, M, BF16 = 1000, 1000_000, jnp.bfloat16


class Workload(NamedTuple):
    name: str
    interface: str
    build: Callable[[Rng], Problem]
    deterministic: bool = False


def _expand(rng: Rng, n: int, dtype: Any = np.float32) -> Problem:
    mask = data.mask(rng, (n,))
    source = data.values(rng, (np.count_nonzero(mask),), dtype)
    return problems.masked_scatter(data.values(rng, (n,), dtype), mask, source)


def _compress(rng: Rng, n: int) -> Problem:
    return problems.masked_select(data.values(rng, (n,)), data.mask(rng, (n,)))


def _merge(rng: Rng) -> Problem:
    mask = data.mask(rng, (8, 2048, 1), 0.5, run=256)
    images = data.values(rng, (np.count_nonzero(mask), 2560), BF16)
    return problems.masked_scatter(data.values(rng, (8, 2048, 2560), BF16), mask, images)


def _scalars(rng: Rng, n: int, bound: int, spread: str = "uniform", reduce: str = "sum") -> Problem:
    index = data.indices(rng, (n,), bound, spread)
    return problems.scatter(data.values(rng, (bound,)), 0, index, data.values(rng, (n,)), reduce)


def _elements(rng: Rng, axis: int, shape: tuple[int, int] = (4096, 2048)) -> Problem:
    index = data.indices(rng, shape, shape[axis])
    return problems.scatter(data.values(rng, shape), axis, index, data.values(rng, shape), "sum")


def _rows(
    rng: Rng,
    kind: str,
    shape: tuple[int, ...],
    bound: int,
    spread: str = "uniform",
    dtype: Any = np.float32,
) -> Problem:
    values = data.values(rng, shape, dtype)
    values = 1 + values / 8 if kind == "prod" else values
    return problems.segment(kind, values, data.indices(rng, shape[:1], bound, spread), bound)


def _into(rng: Rng, reduce: str, n: int, x_shape: tuple[int, int], dtype: Any) -> Problem:
    index = data.indices(rng, (n,), x_shape[0], "unique" if reduce == "assign" else "uniform")
    x, source = data.values(rng, x_shape, dtype), data.values(rng, (n, x_shape[1]), dtype)
    return problems.index_update(x, 0, index, source, reduce)


def _messages(
    rng: Rng, nodes: int, edges: int, width: int, spread: str = "uniform", dtype: Any = np.float32
) -> Problem:
    ends = data.indices(rng, (edges,), nodes), data.indices(rng, (edges,), nodes, spread)
    features, weights = data.values(rng, (nodes, width), dtype), data.values(rng, (edges,))
    return dataclasses.replace(problems.messages(features, weights, *ends), torch=None)


def _neighbour_max(rng: Rng, nodes: int, edges: int, width: int) -> Problem:
    ends = (data.indices(rng, (edges,), nodes) for _ in range(2))
    return problems.neighbour_max(data.values(rng, (nodes, width)), *ends)


def _edge_dot(rng: Rng, nodes: int, edges: int, width: int) -> Problem:
    a, b = (
        (data.values(rng, (nodes, width)), data.indices(rng, (edges,), nodes)) for _ in range(2)
    )
    return problems.edge_dot(*a, *b)


def _with_segments(rng: Rng, count: int, build: Callable, *shape: Any) -> Problem:
    """Every vector of ids is a Segments for us."""
    problem = build(rng, *shape)
    ids = [at for at, array in enumerate(problem.arrays) if array.dtype.kind == "i"]
    return dataclasses.replace(problem, ordered=dict.fromkeys(ids, count))


def _nonzero(rng: Rng, n: int) -> Problem:
    return lengths.nonzero(data.mask(rng, (n,)))


def workloads() -> list[Workload]:
    def case(name: str, interface: str, build: Callable, *shape: Any, fixed: bool = False) -> Any:
        return Workload(name, interface, functools.partial(_built, build, shape), fixed)

    rows, zipf = (M, 64), ((65_536, 1024), 32 * K, "zipf")
    graph, ordered = (170 * K, 1200 * K, 128), (_with_segments, 170 * K)
    network, large = programs.graphs.graph_network, (3, 170 * K, 1200 * K, 128)
    return [
        case("masked_scatter, 32M", "jit", _expand, 32 * M),
        case("masked_scatter, 32M bf16", "jit", _expand, 32 * M, BF16),
        case("masked_scatter with gradient, 32M", "grad", _expand, 32 * M),
        case("masked_scatter, 1M", "jit", _expand, M),
        case("masked_select, 32M", "jit", _compress, 32 * M),
        case("masked_select, 1M", "jit", _compress, M),
        case("nonzero, 32M", "jit", _nonzero, 32 * M),
        case("embedding merge, [8,2048,2560] bf16", "jit", _merge),
        case("scatter_add, 16M into 1M", "jit", _scalars, 16 * M, M),
        case("scatter_add, sorted", "jit", _scalars, 16 * M, M, "sorted"),
        case("scatter_add, 30% on one cell", "jit", _scalars, 16 * M, M, "hot"),
        case("scatter_add, Zipf", "jit", _scalars, 16 * M, M, "zipf"),
        case("histogram, 16M into 256", "jit", _scalars, 16 * M, 256),
        case("scatter_add, 4M into 32M, donated", "donated", _scalars, 4 * M, 32 * M),
        case("scatter_add, 100k into 10M, donated", "donated", _scalars, 100 * K, 10 * M),
        case("scatter_add, [4096,2048], dim 0", "jit", _elements, 0),
        case("scatter_add, [4096,2048], dim 1", "jit", _elements, 1),
        case("amax, 16M into 1M", "jit", _scalars, 16 * M, M, "uniform", "amax"),
        case("amax with gradient, 16M into 1M", "grad", _scalars, 16 * M, M, "uniform", "amax"),
        case("product, 16M into 1M", "jit", _rows, "prod", (16 * M,), M),
        case("row sum, 1M x 64 into 100k", "jit", _rows, "sum", rows, 100 * K),
        case("row sum, sorted", "jit", _rows, "sum", rows, 100 * K, "sorted"),
        case("row sum, 30% on one row", "jit", _rows, "sum", rows, 100 * K, "hot"),
        case("row sum, 4M x 3 into 200k", "jit", _rows, "sum", (4 * M, 3), 200 * K),
        case("row sum, 200k x 64 into 20k", "jit", _rows, "sum", (200 * K, 64), 20 * K),
        case("row sum, 20k x 128 into 2k", "jit", _rows, "sum", (20 * K, 128), 2 * K),
        case("row sum, 1M x 128 bf16", "jit", _rows, "sum", (M, 128), 100 * K, "uniform", BF16),
        case("embedding gradient, 64k x 1024", "jit", _rows, "sum", *zipf),
        case("embedding gradient, bf16", "jit", _rows, "sum", *zipf, BF16),
        case("index_add, 4,096 rows, donated", "donated", _into, "sum", 4096, (100 * K, 512), "f4"),
        case("index_add, bf16, donated", "donated", _into, "sum", 4096, (100 * K, 512), BF16),
        case("row mean, 1M x 64", "jit", _rows, "mean", rows, 100 * K),
        case("row max, 1M x 64", "jit", _rows, "max", rows, 100 * K),
        case("row max with gradient, 1M x 64", "grad", _rows, "max", rows, 100 * K),
        case("row product, 1M x 64", "jit", _rows, "prod", rows, 100 * K),
        case("cache write, 8,192 rows", "donated", _into, "assign", 8192, (1 << 17, 1024), BF16),
        case("cache write, 32 rows", "donated", _into, "assign", 32, (1 << 17, 1024), BF16),
        case("overwrite, 4M into 32M", "donated", _scalars, 4 * M, 32 * M, "unique", "assign"),
        case("segment_softmax, 1M x 8", "jit", _rows, "softmax", (M, 8), 100 * K),
        case("segment_softmax with gradient", "grad", _rows, "softmax", (M, 8), 100 * K),
        case("gather_segment_sum, 1.2M x 128", "jit", _messages, 170 * K, 1200 * K, 128),
        case("gather_segment_sum, sorted", "jit", _messages, 170 * K, 1200 * K, 128, "sorted"),
        case("gather_segment_sum with gradient", "grad", _messages, 170 * K, 1200 * K, 128),
        case("gather_segment_sum, 200k x 64", "jit", _messages, 20 * K, 200 * K, 64),
        case("neighbour max, 1.2M x 128", "jit", _neighbour_max, *graph),
        case("neighbour max with gradient", "grad", _neighbour_max, *graph),
        case("edge_dot, 1.2M x 128", "jit", _edge_dot, *graph),
        case("Segments: gather_segment_sum", "jit", *ordered, _messages, *graph),
        case("Segments: the same with gradient", "grad", *ordered, _messages, *graph),
        case("Segments: neighbour max", "jit", *ordered, _neighbour_max, *graph),
        case("Segments: row sum, 1M x 64", "jit", *ordered, _rows, "sum", rows, 170 * K),
        case("Segments: scalar sum, 4M", "jit", *ordered, _rows, "sum", (4 * M,), 170 * K),
        case("Segments: 20k x 64", "jit", _with_segments, 2 * K, _messages, 2 * K, 20 * K, 64),
        case(
            "deterministic row sum, 200k x 64",
            "jit",
            _rows,
            "sum",
            (200 * K, 64),
            20 * K,
            fixed=True,
        ),
        case("deterministic scatter_add, 200k", "jit", _scalars, 200 * K, 20 * K, fixed=True),
        case("small scatter_add, 10k", "jit", _scalars, 10 * K, K),
        case("small masked_scatter, 10k", "jit", _expand, 10 * K),
        case("program: decode step, 32 layers", "donated", programs.language.decode_step),
        case("program: merge and loss", "jit", programs.language.merge_and_loss),
        case("program: experts", "jit", programs.language.experts),
        case("program: graph convolution", "jit", network, "convolution", *large),
        case("program: graph convolution, bf16", "jit", network, "convolution", *large, BF16),
        case("program: graph attention", "jit", network, "attention", *large),
        case("program: graph interaction", "jit", network, "interaction", *large),
        case(
            "program: small graph, 32 layers", "jit", network, "interaction", 32, 4096, 60 * K, 64
        ),
    ]


def _built(build: Callable, shape: tuple[Any, ...], rng: Rng) -> Problem:
    return build(rng, *shape)
