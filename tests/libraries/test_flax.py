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


def test_variables_stand_for_their_arrays():
    class Model(nnx.Module):
        def __init__(self):
            self.table = nnx.Param(jnp.arange(6.0).reshape(3, 2))
            self.extra = nnx.Param(jnp.ones((2, 2)))
            self.ids = nnx.Variable(jnp.array([2, 2]))
            self.mask = nnx.Variable(jnp.array([True, False, True]))

        def __call__(self):
            merged = mo.at(self.table)[self.mask].set(self.extra)
            rows = mo.at(self.table)[self.ids].get() + mo.index_select(self.table, 0, self.ids)
            return merged.sum() + rows.sum() + mo.segment_sum(self.extra, self.ids, 3).sum()

    for run in (nnx.value_and_grad(Model.__call__), nnx.jit(nnx.value_and_grad(Model.__call__))):
        loss, gradients = run(Model())
        assert loss == 9 + 36 + 4
        assert gradients["table"][...].tolist() == [[0, 0], [1, 1], [4, 4]]
        assert gradients["extra"][...].tolist() == [[2, 2], [2, 2]]
