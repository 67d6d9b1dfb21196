"""The peers that an expert would pick. Their offsets and sparse matrices are built beforehand."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import sparse

from benchmarks import problems
from benchmarks.problems import Array, Problem

Runner = Callable[[], Any]


class _ByReceiver:
    """Weighted edges in compressed rows."""

    def __init__(self, weights: Array, senders: Array, receivers: Array, count: int):
        order = np.argsort(receivers, kind="stable")
        self.order, self.weights, self.senders = order, weights[order], senders[order]
        self.offsets = _offsets(receivers[order], count)

    def bag(self, torch: Any) -> Callable[[Any], Any]:
        senders, offsets, weights = map(torch.tensor, (self.senders, self.offsets, self.weights))
        options = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
        return lambda x: torch.nn.functional.embedding_bag(senders, x, offsets, **options)

    def matrix(self, torch: Any, columns: int) -> Any:
        parts = map(torch.tensor, (self.offsets, self.senders, self.weights))
        return torch.sparse_csr_tensor(*parts, (len(self.offsets) - 1, columns))


def _offsets(sorted_ids: Array, count: int) -> Array:
    return np.searchsorted(sorted_ids, np.arange(count + 1)).astype(np.int32)


def _with(problem: Problem, **specialists: Callable[..., Runner]) -> Problem:
    return dataclasses.replace(problem, specialists=specialists)


def messages(x: Array, weights: Array, senders: Array, receivers: Array) -> Problem:
    count = len(x)

    def bcsr() -> Runner:
        rows = _ByReceiver(weights, senders, receivers, count)
        matrix = sparse.BCSR((rows.weights, rows.senders, rows.offsets), shape=(count, count))
        multiply, arguments = jax.jit(lambda a, x: a @ x), jax.device_put((matrix, x))
        return lambda: multiply(*arguments).block_until_ready()

    def embedding_bag(cotangent: Array | None = None) -> Runner:
        import torch

        rows, table = _ByReceiver(weights, senders, receivers, count), torch.tensor(x)
        forward = rows.bag(torch)
        if cotangent is None:
            return lambda: forward(table)
        back, given = (
            _ByReceiver(weights, receivers, senders, count).bag(torch),
            torch.tensor(cotangent),
        )
        pattern, places = rows.matrix(torch, count), torch.tensor(np.argsort(rows.order))

        def with_gradients() -> Any:
            dots = torch.sparse.sampled_addmm(pattern, given, table.T, beta=0).values()
            return forward(table), back(given), dots.index_select(0, places)

        return with_gradients

    problem = problems.messages(x, weights, senders, receivers)
    return _with(problem, BCSR=bcsr, embedding_bag=embedding_bag)


def bags(table: Array, tokens: Array) -> Problem:
    """`tokens` has a row for each bag."""
    count, length = tokens.shape

    def embedding_bag() -> Runner:
        import torch

        rows, ids = torch.tensor(table), torch.tensor(tokens)
        return lambda: torch.nn.functional.embedding_bag(ids, rows, mode="sum")

    bag_of = np.arange(tokens.size, dtype=np.int32) // length
    return _with(problems.bags(table, tokens.ravel(), bag_of, count), embedding_bag=embedding_bag)


def neighbour_max(x: Array, senders: Array, receivers: Array) -> Problem:
    def csr() -> Runner:
        import torch

        rows = _ByReceiver(np.ones(len(senders), np.float32), senders, receivers, len(x))
        matrix, table = rows.matrix(torch, len(x)), torch.tensor(x)
        return lambda: torch.sparse.mm(matrix, table, "amax")

    return _with(problems.neighbour_max(x, senders, receivers), CSR=csr)


def edge_dot(a: Array, senders: Array, b: Array, receivers: Array) -> Problem:
    """The peer needs sorted receivers."""

    def sampled_addmm() -> Runner:
        import torch

        rows = _ByReceiver(np.ones(len(senders), np.float32), senders, receivers, len(b))
        pattern, left, right = rows.matrix(torch, len(a)), torch.tensor(b), torch.tensor(a).T
        return lambda: torch.sparse.sampled_addmm(pattern, left, right, beta=0).values()

    return _with(problems.edge_dot(a, senders, b, receivers), sampled_addmm=sampled_addmm)


def segment(kind: str, data: Array, ids: Array, count: int) -> Problem:
    """The peers need sorted ids, or for a sum of rows, the order that sorts them."""

    def embedding_bag() -> Runner:
        import torch

        rows = _ByReceiver(
            np.ones(len(ids), np.float32), np.arange(len(ids), dtype=np.int32), ids, count
        )
        forward, table = rows.bag(torch), torch.tensor(data)
        return lambda: forward(table)

    def segment_reduce() -> Runner:
        import torch

        values, offsets = torch.tensor(data), torch.tensor(_offsets(ids, count))
        return lambda: torch.segment_reduce(values, kind, offsets=offsets, unsafe=True)

    def reduceat() -> Runner:
        starts, ufunc = _offsets(ids, count)[:-1], {"sum": np.add, "max": np.maximum}[kind]
        return lambda: ufunc.reduceat(data, starts)

    found: dict[str, Callable[..., Runner]] = {}
    if kind == "sum" and data.ndim == 2 and data.dtype == np.float32:
        found["embedding_bag"] = embedding_bag
    if np.all(ids[1:] >= ids[:-1]):
        found |= {"segment_reduce": segment_reduce} | {"reduceat": reduceat}
    return _with(problems.segment(kind, data, ids, count), **found)


def masked_select(x: Array, mask: Array) -> Problem:
    def polars() -> Runner:
        import polars

        values, bits = polars.Series(x), polars.Series(mask)
        return lambda: values.filter(bits)

    return _with(problems.masked_select(x, mask), polars=polars)
