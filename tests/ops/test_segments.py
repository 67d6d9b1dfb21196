"""Segments, the fused reductions and the spreads, where random cases seldom look."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from op_cases import assert_equals, both_routes, raises_at_run_time, seeded

import jax_maskops as mo

DATA, IDS = np.float32([1, 2, 4, 8, 16]), np.int32([2, 0, 2, 1, 0])
NAN, INF = np.nan, np.inf


def same_arrays(one, other):
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return one.num_segments == other.num_segments and all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize("number", range(12))
def test_lengths_and_offsets_give_what_their_ids_do(number):
    rng = seeded("consecutive", number)
    lengths = rng.integers(0, 4, rng.integers(6)).astype(rng.choice(["int8", "uint16", "int64"]))
    count, (before, after) = len(lengths), rng.integers(0, 3, 2).tolist()
    ids = np.r_[np.repeat(np.arange(count), lengths), [-1] * after].astype(int)
    assert same_arrays(
        mo.Segments.from_lengths(lengths, len(ids)), mo.Segments(ids, count, mode="drop")
    )
    offsets, ids = (
        np.r_[0, lengths].cumsum().astype(lengths.dtype) + before,
        np.r_[[-1] * before, ids],
    )
    found = jax.jit(mo.Segments.from_offsets, static_argnums=1)(offsets, len(ids))
    assert same_arrays(found, mo.Segments(ids.astype(int), count, mode="drop"))


@pytest.mark.parametrize(
    ("build", "message", "dropped"),
    [
        (lambda **k: mo.Segments([0, 3, 1, -1, 1], 2, **k), "Segments: index 3 in ids", [1, 20]),
        (lambda **k: mo.Segments(np.int64([0, 2**32, 1, 1, 1]), 2, **k), "4294967296", [1, 28]),
        (lambda **k: mo.Segments.from_lengths([-1, 2], 5, **k), "length -1 is out", [0, 3]),
        (lambda **k: mo.Segments.from_lengths([3, 3], 5, **k), "more than size 5", [7, 24]),
        (lambda **k: mo.Segments.from_lengths([1, 2**40], 5, **k), "length 1099511627776", [1, 30]),
        (lambda **k: mo.Segments.from_offsets([0, 2, 6], 5, **k), "offset 6 is out", [3, 28]),
        (lambda **k: mo.Segments.from_offsets([0, 3, 1], 5, **k), "2 less than an earlier", [7, 0]),
    ],
)
def test_bad_numbers_raise_or_are_dropped(build, message, dropped):
    with raises_at_run_time(message):
        jax.block_until_ready(build())
    with raises_at_run_time(message):
        jax.jit(jax.grad(lambda x: mo.segment_sum(x, build()).sum()))(DATA).block_until_ready()
    with pytest.raises(mo.CheckError, match=message) as caught:
        mo.checked(jax.jit(lambda x: mo.segment_sum(x, build())))(DATA)
    assert_equals(caught.value.result, dropped)
    assert_equals(mo.segment_sum(DATA, build(mode="drop")), dropped)


def test_lengths_whose_total_wraps_round_are_too_long():
    lengths = np.full(2**16, 2**16, np.int32)
    with raises_at_run_time("more than size"):
        jax.block_until_ready(mo.Segments.from_lengths(lengths, 2**16))
    cut = mo.Segments.from_lengths(lengths, 2**16, mode="drop")
    assert mo.segment_sum(lengths > 0, cut).nonzero()[0].tolist() == [0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda s: mo.segment_sum(DATA, s, 4),
            ValueError,
            "segment_ids has 3 segments; expected 4",
        ),
        (lambda s: mo.index_select(DATA, 0, s), ValueError, "index has 3 segments; expected 5"),
        (lambda s: mo.gather_segment_sum(DATA, s, s), ValueError, "source_ids has 3 segments"),
        (
            lambda s: mo.segment_sum(DATA[:4], s),
            ValueError,
            r"segment_ids of shape \(5,\) must match",
        ),
        (lambda s: mo.segment_sum(DATA, jnp.asarray(IDS) + 0), TypeError, "num_segments"),
        (lambda s: mo.segment_sum(DATA, s, axis=1), IndexError, "axis 1 is out of range for data"),
        (lambda s: mo.gather(DATA, 0, s), TypeError, "index is a Segments; expected an array"),
        (lambda s: mo.segment_sum(DATA, jax.tree.map(lambda a: a[None], s)), ValueError, "stacked"),
        (lambda s: mo.segment_sum(DATA[:2], jax.tree.map(lambda a: a[:2], s)), ValueError, "split"),
        (lambda s: mo.Segments([[0]], 1), ValueError, r"ids has shape \(1, 1\); expected a vector"),
        (lambda s: mo.Segments(DATA, 1), TypeError, "ids has dtype float32; expected integers"),
        (lambda s: mo.Segments(IDS, -1), ValueError, "num_segments is -1"),
        (lambda s: mo.Segments.from_offsets([], 1), ValueError, "offsets is empty"),
        (lambda s: mo.segment_var(IDS, s), TypeError, "expected a real float"),
        (lambda s: mo.segment_std(DATA, s, ddof=-1), ValueError, "ddof is -1"),
        (
            lambda s: mo.gather_segment_reduce(DATA, IDS, s, 3, "prod"),
            ValueError,
            "reduce is 'prod'",
        ),
        (lambda s: mo.edge_dot(DATA, IDS, DATA, IDS), ValueError, "expected .nodes, ..., width."),
        (lambda s: mo.edge_dot(IDS[None], 0, DATA[None], 0), TypeError, "cannot cast b"),
    ],
)
def test_errors_while_tracing(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, mo.Segments(IDS, 3))


def test_a_call_with_segments_checks_and_sorts_nothing():
    def loss(x, senders, receivers):
        scores = mo.segment_softmax(mo.index_select(x[:, 0], 0, senders), receivers)
        return mo.gather_segment_sum(x, senders, receivers, weights=scores).sum()

    ends = [mo.Segments(IDS, 3)] * 2
    text = jax.jit(jax.grad(loss)).lower(np.ones((3, 4), np.float32), *ends).as_text()
    assert "side_effect" not in text and "sort" not in text.replace("are_sorted", "")


def test_graphs_of_one_size_share_a_compilation_and_stack():
    graphs = [
        mo.Segments(IDS, 3),
        mo.Segments(np.sort(IDS), 3),
        mo.Segments.from_lengths([1, 0, 2], 5),
    ]
    wanted, traces = [[18, 8, 5], [3, 4, 24], [1, 0, 6]], []

    @jax.jit
    def total(graph):
        traces.append(graph)
        return mo.segment_sum(DATA, graph)

    assert [total(graph).tolist() for graph in graphs] == wanted and len(traces) == 1
    stack = jax.tree.map(lambda *arrays: jnp.stack(arrays), *graphs)
    assert_equals(jax.vmap(total)(stack), wanted)
    assert_equals(jax.lax.map(total, stack), wanted)


def test_updates_of_a_ref_and_fills_take_segments():
    ref, segments = jax.new_ref(jnp.zeros(3)), mo.Segments([2, -1, 2, 0, 0], 3, mode="drop")
    mo.index_add_(ref, 0, segments, DATA)
    assert_equals(ref[...], [24, 0, 5])
    assert_equals(mo.index_fill(jnp.zeros(3), 0, segments, 1), [1, 0, 1])


@both_routes
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_an_empty_segment_gets_the_fill_and_its_gradient(reduce, route):
    def total(fill):
        ends = [0, 9, 1], [0, 1, 0]
        return mo.gather_segment_reduce(
            DATA, *ends, 3, reduce, fill_value=fill, mode="drop", **route
        )

    assert_equals(total(7.0)[1:], [7, 7])
    assert_equals(jax.vmap(total)(DATA[:2])[:, 1:], [[1, 1], [2, 2]])
    assert_equals(jax.jacrev(total)(7.0), [0, 1, 1])


@both_routes
def test_messages_that_lose_or_are_dropped_do_not_reach_a_gradient(route):
    def best(data, weights):
        ends = [0, 1, 2, -1], [0, 0, -1, 0]
        return mo.gather_segment_reduce(
            data, *ends, 1, "amax", weights=weights, mode="drop", **route
        )[0]

    of_data, of_weights = jax.grad(best, (0, 1))(
        np.float32([2, -INF, NAN]), np.float32([3, INF, 1, NAN])
    )
    assert_equals(of_data, [3, 0, 0])
    assert_equals(of_weights, [2, 0, 0, 0])


@both_routes
def test_a_half_precision_extremum_that_was_rounded_keeps_its_gradient(route):
    def best(data):
        weights = np.float32([1.001, 0.3])
        return mo.gather_segment_reduce(data, [0, 1], [0, 0], 1, "amax", weights=weights, **route)[
            0
        ]

    assert_equals(jax.grad(best)(jnp.ones(2, jnp.bfloat16)), [1, 0])


@both_routes
def test_an_embedding_bag(route):
    table, tokens = (
        np.arange(8.0, dtype=np.float32).reshape(4, 2),
        np.array([[1, 3, -1], [2, -1, -1]]),
    )
    means = mo.gather_segment_reduce(table, tokens, [[0], [1]], 2, "mean", mode="drop", **route)
    assert_equals(means, [[4, 5], [4, 5]])


@both_routes
@pytest.mark.parametrize("spread", [mo.segment_var, mo.segment_std])
def test_no_spread_gives_zero_and_a_zero_gradient(spread, route):
    data, ids = np.float32([0.1] * 7 + [5, NAN]), [0] * 7 + [1, -1]

    def total(data, ddof):
        return spread(data, ids, 3, ddof=ddof, mode="drop", **route).sum()

    for ddof in (0, 1, 7):
        value, gradient = jax.value_and_grad(total)(data, ddof)
        assert value == 0 and not gradient.any()
    assert total(np.arange(9.0), 7) == 0


@both_routes
def test_equal_rows_have_no_spread_along_any_axis(route):
    ids = np.int32([[2, 0, 2], [2, -1, 0]])
    data = np.float32([0.1, NAN, 0.7])[np.where(ids < 0, 1, ids)]
    data = (
        data[None, :, :, None] * np.float32([1, 3, 7]) + np.float32([0, 0.3])[:, None, None, None]
    )
    spread = mo.segment_var(data, ids, 4, axis=1, mode="drop", **route)
    assert_equals(spread, np.zeros((2, 4, 3)))


@both_routes
def test_a_variance_is_centred_before_it_is_squared(route):
    data = np.float32(1e7) + np.float32([0, 1, 2, 3] * 250)
    assert_equals(mo.segment_var(data, np.zeros(1000, int), 1, **route), [1.25])
    rows = np.stack([data, -data], 1)
    assert_equals(mo.segment_var(rows, np.zeros(1000, int), 1, **route), [[1.25, 1.25]])
