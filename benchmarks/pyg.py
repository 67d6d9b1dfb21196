"""Times the loss and gradients of two-layer graph networks beside PyTorch Geometric's."""

import argparse
import functools
import sys
import typing
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_maskops as mo
from benchmarks import data, heap, report, timing
from benchmarks.interfaces import Runner

MODELS = ("GCN", "GraphSAGE, mean", "GraphSAGE, max", "GAT")
WIDTH, CLASSES, HEADS = 128, 40, 8

Parameters = dict[str, Array]  # under PyG's names


def import_peer() -> tuple[Any, Any]:
    import torch

    if sys.version_info >= (3, 15):  # PyG 2.8 calls these, but scripts nothing here
        for name in ("script", "_overload", "_overload_method", "unused"):
            vars(torch.jit).setdefault(name, lambda function: function)
        evaluate = vars(typing)["_eval_type"]
        vars(typing)["_eval_type"] = lambda *given, **keywords: evaluate(
            *given, **{"type_params": ()} | keywords if len(given) == 3 else keywords
        )
    import torch_geometric

    return torch, torch_geometric


def power_law_edges(rng: data.Rng, nodes: int, edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct edges, sorted by receiver. A few nodes have thousands."""

    def ends(exponent: float) -> np.ndarray:
        return rng.permutation(nodes)[(nodes * rng.random(edges) ** exponent).astype(int)]

    receivers, senders = np.divmod(np.unique(ends(3) * nodes + ends(1.5)), nodes)
    return senders.astype(np.int32), receivers.astype(np.int32)


def layer(model: str, send: Callable, p: Parameters, x: Array, edges: Any, norms: Array) -> Array:
    if model == "GCN":
        return send(x @ p["lin.weight"].T, *edges, weights=norms)
    if model == "GAT":
        x = (x @ p["lin.weight"].T).reshape(len(x), *p["att_src"].shape[1:])
        sent, received = (
            mo.index_select((x * p[name]).sum(-1), 0, ids)
            for name, ids in zip(("att_src", "att_dst"), edges, strict=True)
        )
        attention = mo.segment_softmax(jax.nn.leaky_relu(sent + received, 0.2), edges[1])
        return send(x, *edges, weights=attention).reshape(len(x), -1)
    pooled = send(x, *edges, reduce="mean" if model.endswith("mean") else "amax", fill_value=0)
    return pooled @ p["lin_l.weight"].T + x @ p["lin_r.weight"].T


def our_step(model: str, send: Callable, *arrays: Any) -> Runner:
    def loss(params: list[Parameters], x: Array, labels: Array, *graph: Any) -> Array:
        hidden = jax.nn.relu(layer(model, send, params[0], x, *graph))
        log_odds = jax.nn.log_softmax(layer(model, send, params[1], hidden, *graph))
        return -jnp.take_along_axis(log_odds, labels[:, None], 1).mean()

    step, placed = jax.jit(jax.value_and_grad(loss)), jax.device_put(arrays)
    return lambda: jax.block_until_ready(step(*placed))


def contenders(model: str, nodes: int, edge_count: int) -> dict[str, Runner]:
    """PyG gets each form of graph that its layer takes. "dense" is our step without any edges."""
    torch, pyg = import_peer()
    rng = np.random.default_rng(0)
    senders, receivers = power_law_edges(rng, nodes, edge_count)
    x, labels = data.values(rng, (nodes, WIDTH)), rng.integers(CLASSES, size=nodes)
    degrees = np.maximum(np.bincount(receivers, minlength=nodes), 1).astype(np.float32)
    norms = (degrees[senders] * degrees[receivers]) ** -0.5

    def convolution(width: int, heads: int) -> Any:
        if model == "GCN":
            return pyg.nn.GCNConv(WIDTH, width, normalize=False, bias=False)
        if model == "GAT":
            return pyg.nn.GATConv(WIDTH, width // heads, heads, add_self_loops=False, bias=False)
        return pyg.nn.SAGEConv(WIDTH, width, model.split()[-1], bias=False)

    layers = convolution(WIDTH, HEADS), convolution(CLASSES, 1)
    leaves = [dict(own.named_parameters()) for own in layers]
    features, targets = torch.tensor(x), torch.tensor(labels)

    def peer_step(*graph: Any) -> Any:
        logits = layers[1](layers[0](features, *graph).relu(), *graph)
        loss = torch.nn.functional.cross_entropy(logits, targets)
        return loss, torch.autograd.grad(loss, jax.tree.leaves(leaves))

    params = jax.tree.map(lambda leaf: leaf.detach().numpy(), leaves)
    arrays = params, x, labels, (mo.Segments(senders, nodes), mo.Segments(receivers, nodes)), norms
    runners = {"ours": our_step(model, mo.gather_segment_reduce, *arrays)}
    pairs = torch.tensor(np.stack([senders, receivers])).long()
    weights = [torch.tensor(norms)] * (model == "GCN")
    if model == "GAT":
        runners["torch, edge list"] = functools.partial(peer_step, pairs)
    else:
        offsets = torch.tensor(np.searchsorted(receivers, np.arange(nodes + 1)))
        values = weights[0] if weights else torch.ones(len(senders))
        matrix = torch.sparse_csr_tensor(offsets, pairs[0], values, (nodes, nodes))
        runners["torch, CSR"] = functools.partial(peer_step, matrix)
    if model in MODELS[:2]:
        index = pyg.EdgeIndex(pairs, sparse_size=(nodes, nodes), sort_order="col").fill_cache_()
        runners["torch, EdgeIndex"] = functools.partial(peer_step, index, *weights)

    expected, *others = (timing.samples(runner()) for runner in runners.values())
    if not all(timing.agree(expected, found, 1e-2) for found in others):
        raise AssertionError("the contenders' answers differ")
    barrier = jax.lax.optimization_barrier
    return runners | {"dense": our_step(model, lambda x, *_, **__: barrier(x), *arrays)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pyg", description=__doc__)
    parser.add_argument("--only", default="", help="the start of a model's name")
    parser.add_argument("--nodes", type=int, default=170_000, help="the GAT has half as many")
    parser.add_argument("--seconds", type=float, default=3, help="for each contender")
    heap.add_option(parser)
    options = parser.parse_args()
    heap.choose(options.heap)
    warnings.simplefilter("ignore", UserWarning)  # torch's, about beta functions

    print("| model | ours | without edges | PyG | speed-up |\n|---" + "|---:" * 4 + "|")
    for model in (model for model in MODELS if model.startswith(options.only)):
        nodes = options.nodes // (2 if model == "GAT" else 1)  # PyG's builds its messages
        times = timing.take_turns(contenders(model, nodes, 7 * nodes), options.seconds)
        ours, dense = times.pop("ours"), times.pop("dense")
        peer = min(times, key=times.__getitem__)
        cells = *map(report.duration, (ours, dense)), f"{report.duration(times[peer])} {peer[7:]}"
        print(report.line(model, *cells, report.ratio(times[peer] / ours)))
    print(f"\n{report.setting(options.heap)}")


if __name__ == "__main__":
    main()
