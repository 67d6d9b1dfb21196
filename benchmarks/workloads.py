"""The named workloads."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import data, lengths, problems, specialists
from benchmarks.problems import Problem

BF16 = jnp.bfloat16


class Workload(NamedTuple):
    name: str
    interface: str
    build: Callable[[], Problem]
    small: bool  # JAX's dispatch takes much of its time


def workloads(scale: int = 1) -> Iterator[Workload]:
    """`scale` multiplies the sizes that the names give in k or M."""
    K, M = 1000 * scale, 1000_000 * scale
    rng = np.random.default_rng(0)

    def values(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return data.values(rng, shape, dtype)

    def ids(count: int, bound: int, distribution: str = "uniform") -> np.ndarray:
        return data.indices(rng, (count,), bound, distribution)

    def expand(n: int) -> Problem:
        mask = data.mask(rng, (n,))
        return problems.masked_scatter(values(n), mask, values(np.count_nonzero(mask)))

    def compress(n: int) -> Problem:
        return specialists.masked_select(values(n), data.mask(rng, (n,)))

    def merge() -> Problem:
        mask = data.mask(rng, (8, 2048, 1), 0.5, run=256)
        images = values(np.count_nonzero(mask), 2560, dtype=BF16)
        return problems.masked_scatter(values(8, 2048, 2560, dtype=BF16), mask, images)

    def attention() -> Problem:
        def around(fill: Any, q: jax.Array) -> jax.Array:
            return jax.nn.softmax(fill(q @ q.mT / 8)) @ q

        causal = np.triu(np.ones((1, 512, 512), bool), 1)
        problem = problems.masked_fill(values(16, 512, 64), causal, around)
        return dataclasses.replace(problem, torch=None)

    def fill(*shape: int) -> Problem:
        return problems.masked_fill(values(*shape), data.mask(rng, shape))

    def scalars(n: int, bound: int, reduce: str = "sum") -> Problem:
        return problems.scatter(values(bound), 0, ids(n, bound), values(n), reduce)

    def elements(axis: int) -> Problem:
        shape = (2048, 1024)
        index = data.indices(rng, shape, shape[axis])
        return problems.scatter(values(*shape), axis, index, values(*shape), "sum")

    def row_sum(n: int, width: int, bound: int, spread: str, dtype: Any = np.float32) -> Problem:
        return specialists.segment(
            "sum", values(n, width, dtype=dtype), ids(n, bound, spread), bound
        )

    def in_order(kind: str, bound: int) -> Problem:
        return specialists.segment(kind, values(4 * M), ids(4 * M, bound, "sorted"), bound)

    def row_max() -> Problem:
        x, source = values(20 * K, 64), values(200 * K, 64)
        return problems.index_update(x, 0, ids(200 * K, 20 * K), source, "amax")

    def broadcast_index() -> Problem:
        x, source = values(20 * K, 64), values(200 * K, 64)
        return problems.broadcast_index_add(x, ids(200 * K, 20 * K), source)

    def strided() -> Problem:
        index = [ids(1024, 4096, "unique")]
        x, update = values(16, 4096, 128), values(16, 1024, 64)
        return problems.put(x, lambda i: np.s_[:, i, ::2], index, update)

    def cache() -> Problem:
        x, update = values(32, 4096, 8, 128, dtype=BF16), values(32, 8, 128, dtype=BF16)
        return problems.put(x, lambda *i: i, [np.arange(32, dtype=np.int32), ids(32, 4096)], update)

    def softmax() -> Problem:
        return problems.segment("softmax", values(M, 8), ids(M, 100 * K), 100 * K)

    def edges(spread: str, large: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, senders and receivers. The large graph is the size of ogbn-arxiv."""
        nodes, count, width = (170 * K, 1200 * K, 128) if large else (20 * K, 200 * K, 64)
        return values(nodes, width), ids(count, nodes), ids(count, nodes, spread)

    def messages(spread: str = "uniform", large: bool = False, ordered: bool = False) -> Problem:
        x, *ends = edges(spread, large)
        problem = specialists.messages(x, values(len(ends[0])), *ends)
        return with_segments(problem, len(x), 2, 3) if ordered else problem

    def with_segments(problem: Problem, count: int, *positions: int) -> Problem:
        return dataclasses.replace(problem, ordered=dict.fromkeys(positions, count))

    def by_segments(kind: str, bound: int) -> Problem:
        return with_segments(in_order(kind, bound), bound, 1)

    def filters() -> Problem:
        receivers = ids(300 * K, 10 * K, "sorted")
        senders = (receivers + ids(300 * K, 400)) % (10 * K)
        return problems.messages(values(10 * K, 128), values(300 * K, 128), senders, receivers)

    def bags() -> Problem:
        return specialists.bags(values(M, 64), ids(8 * K * 40, M).reshape(-1, 40))

    def dots(large: bool) -> Problem:
        x, senders, receivers = edges("sorted", large)
        return specialists.edge_dot(x, senders, values(*x.shape), receivers)

    def move(x_shape: tuple[int, ...], v_shape: tuple[int, ...], row: tuple[int, ...]) -> Problem:
        real = data.mask(rng, v_shape, 0.75, run=64 if row else 1)
        slots = rng.permutation(np.prod(x_shape)).reshape(x_shape) < np.count_nonzero(real)
        return lengths.move(values(*x_shape, *row), slots, values(*v_shape, *row), real)

    def repeats(n: int, *row: int) -> Problem:
        return lengths.repeat_interleave(values(n, *row), ids(n, 9))

    def window(size: int) -> Problem:
        return lengths.window(values(8, 4096, 256), np.int32(99), values(8, size, 256))

    table: list[tuple[Any, ...]] = [
        ("masked_scatter, 1M", "jit", lambda: expand(M)),
        ("masked_scatter, 4M", "jit", lambda: expand(4 * M)),
        ("masked_select, 1M", "jit", lambda: compress(M)),
        ("masked_select, 4M", "jit", lambda: compress(4 * M)),
        ("masked_scatter with gradient, 1M", "grad", lambda: expand(M)),
        ("masked_scatter with gradient, 4M", "grad", lambda: expand(4 * M)),
        ("masked_select with gradient, 4M", "grad", lambda: compress(4 * M)),
        ("embedding merge, [8,2048,2560] bf16", "jit", merge),
        ("move between masks, 4M", "jit", lambda: move((4 * M,), (2 * M,), ())),
        ("move between masks, [4,1024,1024]", "jit", lambda: move((4, 1024), (8, 256), (1024,))),
        ("nonzero, 4M", "jit", lambda: lengths.nonzero(data.mask(rng, (4 * M,)))),
        (
            "nonzero, [2048,2048], 5% set",
            "jit",
            lambda: lengths.nonzero(data.mask(rng, (2048, 2048), 0.05)),
        ),
        ("bincount, 4M into 1,000", "jit", lambda: lengths.bincount(ids(4 * M, 1000), 1000)),
        ("repeat_interleave, 1M", "jit", lambda: repeats(M)),
        ("repeat_interleave, 20k x 64", "jit", lambda: repeats(20 * K, 64)),
        ("masked_fill in attention, [16,512,512]", "jit", attention),
        ("masked_fill in a chain, [16,512,512]", "fused", lambda: fill(16, 512, 512)),
        ("masked_fill alone, 16M", "jit", lambda: fill(16 * M)),
        ("scatter_add, 1M into 100k", "jit", lambda: scalars(M, 100 * K)),
        ("histogram, 4M into 256", "jit", lambda: scalars(4 * M, 256)),
        ("scatter_add, [2048,1024], dim 0", "jit", lambda: elements(0)),
        ("scatter_add, [2048,1024], dim 1", "jit", lambda: elements(1)),
        ("amax with gradient, 1M into 100k", "grad", lambda: scalars(M, 100 * K, "amax")),
        ("scatter_add, 10M into 2M", "jit", lambda: scalars(10 * M, 2 * M)),
        ("scatter_add, 10M into 20M", "jit", lambda: scalars(10 * M, 20 * M)),
        ("sorted sum, 4M into 1,000", "jit", lambda: in_order("sum", 1000)),
        ("sorted sum, 4M into 100k", "jit", lambda: in_order("sum", 100 * K)),
        ("sorted max, 4M into 100k", "jit", lambda: in_order("max", 100 * K)),
        ("Segments: sorted sum, 4M into 1,000", "jit", lambda: by_segments("sum", 1000)),
        ("Segments: sorted max, 4M into 100k", "jit", lambda: by_segments("max", 100 * K)),
        ("row sum, 1M x 3 into 100k", "jit", lambda: row_sum(M, 3, 100 * K, "uniform")),
        ("row sum, 1M x 64 into 100k", "jit", lambda: row_sum(M, 64, 100 * K, "uniform")),
        ("row sum, sorted", "jit", lambda: row_sum(M, 64, 100 * K, "sorted")),
        ("row sum, 30% on one row", "jit", lambda: row_sum(M, 64, 100 * K, "hot")),
        (
            "row sum, 200k x 64 bf16",
            "jit",
            lambda: row_sum(200 * K, 64, 20 * K, "uniform", BF16),
        ),
        ("embedding gradient, 50k x 512", "jit", lambda: row_sum(50 * K, 512, 32 * K, "zipf")),
        ("row amax with gradient, 200k x 64", "grad", row_max),
        ("scatter_add, broadcast index", "jit", broadcast_index),
        ("strided put, [16,4096,128]", "jit", strided),
        ("segment_softmax with gradient, 1M x 8", "grad", softmax),
        ("gather_segment_sum, 200k x 64", "jit", messages),
        ("gather_segment_sum, sorted", "jit", lambda: messages("sorted")),
        ("gather_segment_sum with gradient", "grad", messages),
        ("Segments: gather_segment_sum, sorted", "jit", lambda: messages("sorted", False, True)),
        ("Segments: the same with gradient", "grad", lambda: messages("sorted", False, True)),
        ("gather_segment_sum, 1.2M x 128", "jit", lambda: messages("uniform", True)),
        ("Segments: 1.2M x 128, sorted", "jit", lambda: messages("sorted", True, True)),
        ("Segments: 1.2M x 128 with gradient", "grad", lambda: messages("sorted", True, True)),
        ("embedding bags, 8k of 40, 1M x 64", "jit", bags),
        ("a weight for each feature, 300k x 128", "jit", filters),
        (
            "neighbour max, 1.2M x 128",
            "jit",
            lambda: specialists.neighbour_max(*edges("sorted", True)),
        ),
        ("edge_dot, 200k x 64", "jit", lambda: dots(False)),
        ("edge_dot, 1.2M x 128", "jit", lambda: dots(True)),
    ]
    small: list[tuple[Any, ...]] = [
        ("cache update, donated", "donated", cache),
        ("cache update, in a scan", "scan", cache),
        ("window of 1, donated", "donated", lambda: window(1)),
        ("window of 512, donated", "donated", lambda: window(512)),
        ("window of 1, in a scan", "scan", lambda: window(1)),
        ("scatter_add, 100, jit", "jit", lambda: scalars(100, 10)),
        ("scatter_add, 10k, jit", "jit", lambda: scalars(10 * K, K)),
        ("scatter_add, 1k, eager", "eager", lambda: scalars(K, 100)),
        ("masked_scatter, 100, jit", "jit", lambda: expand(100)),
        ("masked_scatter, 10k, eager", "eager", lambda: expand(10 * K)),
        ("masked_fill, 1k, eager", "eager", lambda: fill(K)),
    ]
    yield from (Workload(*row, small=False) for row in table)
    yield from (Workload(*row, small=True) for row in small)
