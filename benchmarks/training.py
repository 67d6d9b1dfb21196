"""Times a training step of the example graph networks, with our ops and with plain JAX's."""

import argparse
from typing import Any

import jax
import numpy as np

import jax_maskops as mo
from benchmarks import heap
from benchmarks.programs.ops import Plain
from benchmarks.timing import take_turns
from examples import graph_networks as networks


def large_graph(nodes: int = 20_000, edges: int = 400_000, features: int = 64) -> Any:
    rng = np.random.default_rng(0)
    ends = [np.r_[rng.integers(nodes, size=edges), np.arange(nodes)] for _ in range(2)]
    splits = np.array_split(np.arange(nodes), 3)
    labels = rng.integers(16, size=nodes)
    return jax.device_put(networks.Graph(rng.random((nodes, features)), labels, *ends, *splits))


def time_step(model: Any, graph: Any) -> dict[str, float]:
    key = jax.random.key(0)
    state = networks.initial_state(model, graph, key)
    graphs = {mo: networks.ordered(graph), Plain: graph}

    def step(ops: Any) -> Any:
        return jax.block_until_ready(networks.train_step(model, state, graphs[ops], key, ops))

    for ours, plain in zip(*(step(ops)[0].mean for ops in (mo, Plain)), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3 * np.abs(plain).max())
    return take_turns({"ours": lambda: step(mo), "plain": lambda: step(Plain)}, 1.5)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("path", nargs="?", help="a Cora .npz file, timed beside a synthetic graph")
    heap.add_option(parser)
    options = parser.parse_args()
    heap.choose(options.heap)
    path = options.path
    graphs = {"Cora": networks.load(path)} if path else {}
    graphs["20k nodes, 420k edges, 64 features"] = large_graph()
    print("| model | graph | ours | plain JAX | speed-up |\n|---|---|---:|---:|---:|")
    for title, graph in graphs.items():
        for name, model in networks.MODELS.items():
            ours, plain = (1e3 * seconds for seconds in time_step(model, graph).values())
            cells = [
                name.upper(),
                title,
                f"{ours:.1f} ms",
                f"{plain:.1f} ms",
                f"{plain / ours:.2f}x",
            ]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
