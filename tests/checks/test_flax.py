"""A training loop in Flax NNX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo

nnx = pytest.importorskip("flax.nnx")
optax = pytest.importorskip("optax")


def test_a_flax_model_skips_a_bad_batch_and_trains_on():
    class Model(nnx.Module):
        def __init__(self):
            self.table = nnx.Param(jnp.zeros((5, 2)))

        def __call__(self, ids):
            return mo.index_select(self.table[...], 0, ids)

    @mo.checked
    @nnx.jit
    def train(model, optimizer, ids):
        optimizer.update(model, nnx.grad(lambda model: ((model(ids) - 1) ** 2).sum())(model))

    model, skipped = Model(), []
    optimizer = nnx.Optimizer(model, optax.sgd(0.25), wrt=nnx.Param)
    for step, ids in enumerate(np.array([[0, 1], [0, 1], [2, 5], [0, 1]])):
        before = jax.tree.map(jnp.copy, nnx.state((model, optimizer)))
        try:
            train(model, optimizer, ids)
        except mo.CheckError:
            nnx.update((model, optimizer), before)
            skipped.append(step)
    assert skipped == [2] and optimizer.step[...] == 3
    assert model.table[...][:, 0].tolist() == [0.875, 0.875, 0, 0, 0]
