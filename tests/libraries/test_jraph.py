"""A jraph network, with ours in place of `jax.ops.segment_*`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

jraph = pytest.importorskip("jraph")


def network(weights, graph):
    def layer(*inputs):
        return jnp.tanh(sum(own @ weights for own in inputs))

    updated = jraph.GraphNetwork(
        layer,
        layer,
        layer,
        aggregate_edges_for_nodes_fn=jraph.segment_mean,
        aggregate_nodes_for_globals_fn=jraph.segment_max_or_constant,
        aggregate_edges_for_globals_fn=jraph.segment_min_or_constant,
        attention_logit_fn=lambda edges, *_: edges[:, :1],
        attention_reduce_fn=jnp.multiply,
    )(graph)
    return sum((own**2).sum() for own in (updated.nodes, updated.edges, updated.globals))


def test_a_padded_batch_gives_the_same_loss_and_gradient(monkeypatch):
    rng = np.random.default_rng(0)

    def graph(nodes, edges):
        rows = (rng.normal(size=(n, 4)).astype(np.float32) for n in (nodes, edges, 1))
        ends, sizes = rng.integers(0, nodes, (2, edges)), np.array([[nodes], [edges]])
        return jraph.GraphsTuple(next(rows), next(rows), *ends, next(rows), *sizes)

    batch = jraph.pad_with_graphs(jraph.batch([graph(5, 9), graph(30, 200)]), 40, 256, 4)
    weights = rng.normal(size=(4, 4)).astype(np.float32) / 4
    expected = jax.jit(jax.value_and_grad(network))(weights, batch)

    for name in ("sum", "max", "min"):
        monkeypatch.setattr(jax.ops, f"segment_{name}", getattr(mo, f"segment_{name}"))
    ours = jax.jit(jax.value_and_grad(lambda *arguments: network(*arguments)))
    assert "maskops_scatter" in ours.lower(weights, batch).as_text()
    for pair in zip(ours(weights, batch), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)
