"""On one CPU device, most kernels check their own indices. Every strategy must notice."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import error_of

import jax_maskops as mo

# updates, the size of the indexed axis, and the width of a row
SIZES = [(300, 50, 1), (300_000, 1000, 1), (300, 100_000, 3), (20_000, 20_000, 64)]


@pytest.mark.parametrize("sorted_ids", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(("count", "bound", "width"), SIZES)
def test_one_bad_index_anywhere_raises(count, bound, width, dtype, sorted_ids):
    ids = np.random.default_rng(0).integers(bound, size=count, dtype=np.int32)
    ids = np.sort(ids) if sorted_ids else ids
    x, source = jnp.zeros((bound, width), dtype), jnp.ones((count, width), dtype)
    calls = {
        "index_add": lambda ids: mo.index_add(x, 0, ids, source),
        "index_copy": lambda ids: mo.index_copy(x, 0, ids, source),
        "index_select": lambda ids: mo.index_select(x, 0, ids),
    }
    for name, call in calls.items():
        call(ids).block_until_ready()
        for at, value in [(0, -1), (count // 3, bound + 5), (count - 1, bound)]:
            bad = ids.copy()
            bad[at] = value
            with pytest.raises(Exception, match=f"{name}: index {value} is out of range"):
                call(bad).block_until_ready()


@pytest.mark.parametrize("sorted_ids", [False, True])
@pytest.mark.parametrize(("nodes", "width"), [(2000, 3), (2000, 40), (2, 40)])
@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x, a, b: mo.gather_segment_sum(x, a, b, len(x)), ("source_ids", "segment_ids")),
        (lambda x, a, b: mo.edge_dot(x, a, x, b), ("a_ids", "b_ids")),
    ],
    ids=["gather_segment_sum", "edge_dot"],
)
def test_one_bad_end_of_any_edge_raises(function, names, nodes, width, sorted_ids):
    ends = np.random.default_rng(0).integers(nodes, size=(2, 30_000), dtype=np.int32)
    ends[1] = np.sort(ends[1]) if sorted_ids else ends[1]
    run, x = jax.jit(mo.options(implementation="ffi")(function)), jnp.ones((nodes, width))
    assert run.lower(x, *ends).as_text().count("custom_call") == 1
    run(x, *ends).block_until_ready()
    for end, name in enumerate(names):
        for at, value in [(0, -1), (10_000, nodes + 5), (-1, nodes)]:
            bad = ends.copy()
            bad[end, at] = value
            assert f"index {value} in {name} is out of range" in error_of(run, x, *bad)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.vmap], ids=["alone", "mapped"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: mo.index_select(x, 0, ids),
        lambda x, ids: mo.at(x)[ids].add(1),
        lambda x, ids: mo.at(x)[ids, 3].add(1),
        lambda x, ids: mo.at(x)[ids[:, None], jnp.arange(8)].add(1),
        lambda x, ids: mo.gather_segment_sum(x, ids, ids, len(x)),
        lambda x, ids: mo.edge_dot(x, ids, x, ids),
    ],
    ids=["gather", "scatter", "beside an integer", "beside an arange", "messages", "edge_dot"],
)
def test_a_kernel_needs_no_separate_check(function, wrap):
    x, ids = jnp.zeros((2, 999, 8)), jnp.arange(2000).reshape(2, 1000) % 1000
    run, arguments = jax.jit(wrap(function)), (x, ids) if wrap is jax.vmap else (x[0], ids[0])
    for way in (lambda f: f, mo.checked):
        text = way(lambda: run.lower(*arguments).as_text())()
        assert text.count("custom_call") == text.count("has_side_effect = true") == 1
        assert re.search("index 999 .*is out of range", error_of(way(run), *arguments))


def test_a_read_that_xla_does_is_checked_though_the_gradients_kernel_is_not_needed():
    @jax.jit
    def read(x, ids):
        rows, pull_back = jax.vjp(lambda x: mo.index_select(x * 2, 0, ids), x)
        return rows, jnp.where(False, pull_back(rows)[0], x)

    assert "index 999 is out of range" in error_of(read, jnp.zeros((999, 8)), jnp.arange(1000))


def _gradient(function):
    return jax.grad(lambda x, *ids: jnp.sum(function(x, *ids) ** 2))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (_gradient(lambda x, a, b: mo.index_select(x * 2, 0, a)), "index_select"),
        (lambda x, a, b: mo.segment_softmax(x, a, 999), "segment_softmax"),
        (lambda x, a, b: mo.segment_softmax(x.astype(np.float64), a, 999), "segment_softmax"),
        (lambda x, a, b: mo.segment_logsumexp(x, a, 999), "segment_logsumexp"),
        (_gradient(lambda x, a, b: mo.gather_segment_sum(x[:999], a, b, 50_000)), "gather_seg"),
    ],
    ids=["a gradient's", "softmax", "a composed softmax", "logsumexp", "two for sparse messages"],
)
@jax.enable_x64(True)
def test_later_and_inner_kernels_take_over_a_check(function, name):
    x, ids = jnp.zeros((2000, 20), np.float32), np.arange(2000, dtype=np.int32) % 999
    run = jax.jit(function)
    assert "maskops_check" not in run.lower(x, ids, ids).as_text()
    run(x, ids, ids).block_until_ready()
    for at, value in [(0, -1), (700, 2000), (-1, 2005)]:
        bad = ids.copy()
        bad[at] = value
        assert re.search(f"{name}.*: index {value} .*out of range", error_of(run, x, bad, ids))


def test_the_values_that_no_kernel_reads_keep_their_check():
    run = jax.jit(lambda x, a, b: mo.gather_segment_sum(x, a, b, 50_000))
    x, ids = jnp.zeros((999, 8), jnp.bfloat16), np.arange(2000, dtype=np.int32) % 999
    assert "maskops_scatter" in (text := run.lower(x, ids, ids).as_text())
    assert "maskops_check" in text
    assert "index 999 in source_ids" in error_of(run, x, ids + 1, ids)
    assert "index -1 in segment_ids" in error_of(run, x, ids, ids - 1)
