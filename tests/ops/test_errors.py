"""Errors name the function and the argument, and leave the process usable."""

# ruff: noqa: E501  (the table reads best with one case on each line)

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from op_cases import assert_equals, both_routes, raises_at_run_time

import jax_maskops as mo

X, INDEX, IDS, MASK = np.ones((3, 2)), np.zeros((2, 2), int), np.zeros(3, int), np.ones(3, bool)

AT_TRACE_TIME = [
    (lambda x: mo.masked_fill(x, INDEX, 0), TypeError, "masked_fill: mask has dtype int64; expected bool"),
    (lambda x: mo.masked_select(x, x), TypeError, "masked_select: mask has dtype float32"),
    (lambda x: mo.masked_fill(x, MASK, 0), ValueError, "mask of shape (3,) does not broadcast with x of shape (3, 2)"),
    (lambda x: mo.masked_fill(x, True, IDS), ValueError, "broadcast value of shape (3,) to shape (3, 2)"),
    (lambda x: mo.masked_fill(x, True, "a"), TypeError, "masked_fill: value is a str"),
    (lambda x: mo.masked_fill(x, True, [[1], [2, 3]]), ValueError, "masked_fill: value does not make an array"),
    (lambda x: mo.masked_fill(jax.random.key(0), True, 0), TypeError, "masked_fill: cannot cast value"),
    (lambda x: mo.masked_select(x, x > 0), TypeError, "masked_select: size is needed"),
    (lambda x: mo.masked_select(x, True, size=-1), ValueError, "size is -1; expected 0 or more"),
    (lambda x: mo.masked_select(x, True, fill_value=IDS), ValueError, "fill_value has shape (3,)"),
    (lambda x: mo.gather(x, 2, INDEX), IndexError, "gather: dim 2 is out of range for x of shape (3, 2); expected -2 to 1"),
    (lambda x: mo.gather(x, 0.0, INDEX), TypeError, "gather: dim is 0.0"),
    (lambda x: mo.gather(x, 0, x), TypeError, "gather: index has dtype float32; expected integers"),
    (lambda x: mo.gather(x, 0, IDS), ValueError, "index of shape (3,) must have as many axes as x"),
    (lambda x: mo.gather(x, 0, [[0, 0, 0]]), ValueError, "larger than x of shape (3, 2) along axis 1"),
    (lambda x: mo.gather(x[:0], 0, INDEX), IndexError, "gather: index is out of range for axis 0 with size 0"),
    (lambda x: mo.gather(x, 0, INDEX, mode="wrap"), ValueError, "gather: mode is 'wrap'"),
    (lambda x: mo.gather(x, 0, INDEX, implementation="c"), ValueError, "implementation is 'c'"),
    (lambda x: mo.scatter(x, 0, INDEX), TypeError, "scatter: expected either src or value"),
    (lambda x: mo.scatter(x, 0, INDEX, 1, value=1), TypeError, "either src or value"),
    (lambda x: mo.scatter_add(x, 0, INDEX, x[:1]), ValueError, "larger than src of shape (1, 2)"),
    (lambda x: mo.scatter_reduce(x, 0, INDEX, x, "max"), ValueError, "scatter_reduce: reduce is 'max'; expected one of 'sum'"),
    (lambda x: mo.scatter_reduce(x, 0, INDEX, x, ["sum"]), TypeError, "scatter_reduce: an option is ['sum']"),
    (lambda x: mo.scatter_reduce(x, 0, INDEX, x, "sum", include_self=x.any()), TypeError, "known at trace time"),
    (lambda x: mo.index_put(x, (0,), 1, x.any()), TypeError, "index_put: accumulate is traced"),
    (lambda x: mo.put_along_axis(x, INDEX, 1, 1), ValueError, "indices of shape (2, 2) do not broadcast"),
    (lambda x: mo.index_add(x, 0, INDEX, x), ValueError, "index_add: index has shape (2, 2); expected a vector"),
    (lambda x: mo.index_add(x, 0, IDS, x, alpha=IDS), ValueError, "alpha has shape (3,)"),
    (lambda x: mo.index_copy(x, 0, [0], x), ValueError, "source has shape (3, 2); expected (1, 2)"),
    (lambda x: mo.index_fill(x, 0, [0], x), ValueError, "value has shape (3, 2); expected a scalar"),
    (lambda x: mo.index_select(x[0, 0], 0, IDS), ValueError, "expected one element"),
    (lambda x: mo.index_put(x, IDS, 1), TypeError, "index_put: indices is a ndarray"),
    (lambda x: mo.at(x)[0, 0, 0].get(), IndexError, "at.get: too many indices"),
    (lambda x: mo.at(x)[..., ...].set(0), IndexError, "single ellipsis"),
    (lambda x: mo.at(x)[1.0].set(0), IndexError, "at.set: an index has dtype float64"),
    (lambda x: mo.at(x)[[1.0]].set(0), IndexError, "an index has dtype float64"),
    (lambda x: mo.at(x)["a"].set(0), IndexError, "expected an integer, a slice"),
    (lambda x: mo.at(x)[::0].set(0), ValueError, "slice step cannot be zero"),
    (lambda x: mo.at(x)[x.argmax() :].set(0), TypeError, "a slice bound is traced"),
    (lambda x: mo.at(x)[IDS, [0, 0]].set(0), IndexError, "with shapes (3,) (2,)"),
    (lambda x: mo.at(x)[:, MASK].set(0), IndexError, "along axis 1; its size is 2"),
    (lambda x: mo.at(x)[jax.ds(0, 4)].set(0), IndexError, "jax.ds spans 4 cells, but axis 0 has size 3"),
    (lambda x: mo.at(x)[0].add(IDS), ValueError, "at.add: could not broadcast values of shape (3,) to shape (2,)"),
    (lambda x: mo.at(x)[x > 0].get(), TypeError, "at.get: size is needed"),
    (lambda x: mo.at(x)[0].get(size=2), ValueError, "no mask decides"),
    (lambda x: list(mo.at(x)), TypeError, "not iterable"),
    (lambda x: mo.segment_sum(x, [0], 1), ValueError, "segment_ids of shape (1,) must match"),
    (lambda x: mo.segment_sum(x, IDS, x.argmax()), TypeError, "segment_sum: num_segments is traced"),
    (lambda x: mo.segment_mean(x > 0, IDS, 1), TypeError, "dtype bool has no reduction 'mean'"),
    (lambda x: mo.segment_max(x * 1j, IDS, 1), TypeError, "complex64 has no reduction 'amax'"),
    (lambda x: mo.segment_sum(x.astype(jnp.float8_e5m2), IDS, 1), TypeError, "no reduction 'sum'"),
    (lambda x: mo.segment_softmax(IDS, IDS, 1), TypeError, "data has dtype int32; expected a real float"),
    (lambda x: mo.gather_segment_sum(x, IDS, [0, 0], 1), ValueError, "do not broadcast together"),
    (lambda x: mo.gather_segment_sum(x, IDS, IDS, 1, weights=[1, 1]), ValueError, "weights of shape (2,) do not broadcast to the messages' shape (3, 2)"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("call", "kind", "text"), AT_TRACE_TIME, ids=[t for *_, t in AT_TRACE_TIME]
)
def test_shape_and_dtype_errors_come_at_trace_time(call, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        jax.eval_shape(call, X)


# Each is fine for i = [0, 1, 2], and has a bad index or too many selected for i = [0, 1, 3].
AT_RUN_TIME = {
    "scatter": lambda x, i, **k: mo.scatter(x, 0, i, x, **k),
    "scatter_add": lambda x, i, **k: mo.scatter_add(x, 0, i, 1, **k),
    "scatter_reduce": lambda x, i, **k: mo.scatter_reduce(x, 0, i, 1, "amax", **k),
    "gather": lambda x, i, **k: mo.gather(x, 0, i, **k),
    "put_along_axis": lambda x, i, **k: mo.put_along_axis(x, i, 2, 0, "mul", **k),
    "index_reduce": lambda x, i, **k: mo.index_reduce(x, 0, i, x, "mean", **k),
    "index_fill": lambda x, i, **k: mo.index_fill(x, 0, i, 0, **k),
    "at.add": lambda x, i, **k: mo.at(x)[i].add(x, **k),
    "segment_sum": lambda x, i, **k: mo.segment_sum(x, i, 3, **k),
    "segment_softmax": lambda x, i, **k: mo.segment_softmax(x, i, 3, **k),
    "gather_segment_sum": lambda x, i, **k: mo.gather_segment_sum(x, i, i % 3, 3, **k),
    "masked_scatter": lambda x, i, **k: mo.masked_scatter(x, i != 2, x[:2], **k),
    "masked_select": lambda x, i, **k: mo.masked_select(x, i != 2, size=2, **k),
    "at.set": lambda x, i, **k: mo.at(x)[i != 2].set(x[:2], **k),
    "at.get": lambda x, i, **k: mo.at(x)[i != 2].get(size=2, **k),
}


@both_routes
@pytest.mark.parametrize("name", AT_RUN_TIME)
def test_bad_values_raise_under_jit_and_in_a_gradient_alone(name, route):
    def run(x, index):
        return AT_RUN_TIME[name](x, index, **route).sum()

    x, good, bad = np.ones(3), np.array([0, 1, 2]), np.array([0, 1, 3])
    for function in (jax.jit(run), jax.jit(jax.grad(run))):
        before = function(x, good).tolist()
        with raises_at_run_time(f"{name}: (index 3 .*out of range .* size 3|.*the mask selects 3)"):
            function(x, bad).block_until_ready()
        assert_equals(function(x, good), before)


@both_routes
def test_messages_name_the_argument(route):
    with raises_at_run_time("index -1 in segment_ids is out of range for axis 0 with size 2"):
        mo.gather_segment_sum(X, [0], [-1], 2, **route).block_until_ready()
    with raises_at_run_time("index 7 is out of range for axis 1 with size 2"):
        mo.at(X)[None, ..., 7].get(**route).block_until_ready()


@both_routes
def test_a_bad_index_raises_even_if_the_slices_are_empty(route):
    with raises_at_run_time("index 3 is out of range"):
        mo.at(X)[3, :0].set(0, **route).block_until_ready()
    with raises_at_run_time("index 3 is out of range"):
        mo.at(X)[3, []].get(**route).block_until_ready()
    with raises_at_run_time("index 3 is out of range"):
        mo.index_select(X[:, :0], 0, [3], **route).block_until_ready()
