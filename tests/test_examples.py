"""The programs in examples/, run small."""

import runpy
import types
from pathlib import Path

import jax
import numpy as np
import pytest


def example(name):
    path = Path(__file__).parents[1] / "examples" / f"{name}.py"
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def test_merge_embeddings(capsys):
    example("merge_embeddings").main()
    assert capsys.readouterr().out.splitlines() == [
        "merged, first feature: [[5.0, 100.0, 200.0, 7.0], [300.0, 3.0, 9.0, 2.0]]",
        "gradient of each patch: [100.0, 200.0, 300.0, 0.0]",
        "without the second image: at.set: the number of values 2 differs from the number of "
        "cells 3 that are selected",
    ]


@pytest.mark.parametrize(("model", "from_file"), [("gcn", True), ("gat", False)])
def test_graph_networks_learn(model, from_file, tmp_path, capsys):
    networks, path = example("graph_networks"), tmp_path / "graph.npz"
    np.savez(path, **networks.synthetic()._asdict())
    networks.main([str(path)] * from_file + ["--model", model, "--epochs", "60"])
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 85  # chance is 25


def test_expert_routing_matches_a_loop_over_tokens():
    routing, capacity = example("expert_routing"), 6
    params = jax.device_get(routing.initial_params(jax.random.key(0), 4, 8))
    x, is_real = np.random.default_rng(0).normal(size=(14, 8)), np.arange(14) % 5 != 1
    expected, load = np.zeros_like(x), np.zeros(4)
    for token in np.flatnonzero(is_real):
        gates = np.asarray(jax.nn.softmax(x[token] @ params["router"]))
        for expert in np.argsort(-gates)[:2]:
            load[expert] += 1
            output = jax.nn.gelu(x[token] @ params["up"][expert]) @ params["down"][expert]
            expected[token] += (load[expert] <= capacity) * gates[expert] * np.asarray(output)
    assert load.min() < capacity < load.max()  # both empty slots and overflow
    got = jax.jit(routing.layer, static_argnums=(3, 4))(params, x, is_real, 2, capacity)
    np.testing.assert_allclose(got, expected, atol=2e-3)


def test_expert_routing_learns():
    losses = example("expert_routing").main(tokens=64, steps=40)
    assert losses[-1] < losses[0] / 2


def test_decoding_matches_attention_without_a_cache(capsys):
    decoding = example("decode_with_cache")
    params = jax.device_get(decoding.initial_params(jax.random.key(0)))

    def continued(tokens):
        for _ in range(12):
            query, key, value = np.split(params["embed"][tokens] @ params["qkv"], 3, -1)
            weights = np.exp(key @ query[-1] / decoding.WIDTH**0.5)
            tokens = [*tokens, int((weights @ value @ params["out"]).argmax())]
        return tokens[-12:]

    decoding.main()
    prompts = [[3, 14, 15, 9], [26], [5, 35]]
    assert capsys.readouterr().out.splitlines() == [f"{p} -> {continued(p)}" for p in prompts]
    with pytest.raises(Exception, match="index 4 is out of range for axis 1 with size 4"):
        decoding.generate(params, prompts, 2, cache_length=4)
