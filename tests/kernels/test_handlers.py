"""Handlers called through jax.ffi with buffers that do not match return errors."""

import jax
import numpy as np
import pytest

import jax_maskops  # noqa: F401  (registers the targets)


def ints(*values):
    return np.array(values, np.int64)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


TOKEN, MASK, IDS = np.True_, ones(4, 3, dtype=bool), ones(5, dtype=np.int32)
SELECTION = {"shape": ints(4, 3), "batch_rank": np.int64(0), "length": np.int64(12)}
ROWS = {
    "x_shape": ints(4, 3),
    "shape": ints(5, 3),
    "axes": ints(-1, 1),
    "starts": ints(0, 0),
    "steps": ints(0, 1),
    "wrap": False,
}
REDUCTION = {"reduce": "sum", "include_self": True, "count_ties": False, "deterministic": False}
RANGE = {"lows": ints(0), "highs": ints(3), "messages": "{}", "echo": False}
X, UPDATES, INDEX, NODES = ones(4, 3), ones(5, 3), IDS[:, None], ones(4, 2, 3)
TIES, TIED = [NODES, ones(5, 2), NODES], {"best_at_senders": False, "deterministic": False}
ORDERING = np.int32([1, 1, 1, 1, 1, 0, 1, 2, 3, 4, 0, 0, 5, 5, 5, 1])

# A valid call of each: operands, a result's shape and dtype, and attributes.
CALLS = {
    "check": ([IDS], TOKEN, RANGE),
    "record": ([IDS], TOKEN, RANGE | {"slot": np.int64(0)}),
    "fill": ([X, MASK, X], X, {}),
    "count": ([MASK], np.int32(0), {}),
    "expand": ([TOKEN, X, MASK, ones(12)], X, SELECTION),
    "compress": ([TOKEN, X, MASK], ones(12), SELECTION),
    "scatter": ([TOKEN, X, UPDATES, INDEX], X, ROWS | REDUCTION),
    "gather": ([TOKEN, X, INDEX], UPDATES, ROWS),
    "gather_ties": ([TOKEN, X, X, UPDATES, INDEX], UPDATES, ROWS),
    "other_factors": ([TOKEN, UPDATES, INDEX], UPDATES, ROWS),
    "softmax": ([TOKEN, UPDATES, INDEX], UPDATES, ROWS),
    "softmax_gradient": ([TOKEN, UPDATES, UPDATES / 9, INDEX], UPDATES, ROWS),
    "propagate": ([TOKEN, NODES, ones(5, 2), IDS, IDS], NODES, {"deterministic": False}),
    "edge_dot": ([TOKEN, NODES, NODES, IDS, IDS], ones(5, 2), {}),
    "propagate_reduce": (
        [TOKEN, NODES, ones(5, 2), IDS, IDS, ones(1)],
        NODES,
        REDUCTION | {"reduce": "amax"},
    ),
    "propagate_ties": ([TOKEN, NODES, ones(5, 2), IDS, IDS, *TIES], NODES, TIED),
    "edge_dot_ties": ([TOKEN, NODES, NODES, IDS, IDS, *TIES], ones(5, 2), TIED),
    "sort_ids": ([IDS], ORDERING, {"segments": np.int64(4)}),
    "ordered_scatter": (
        [TOKEN, X, UPDATES, INDEX, ORDERING],
        X,
        ROWS | REDUCTION | {"ordering": np.int64(4)},
    ),
}

every_handler = pytest.mark.parametrize("name", CALLS)


def call(name, operands, result, attributes):
    like = jax.ShapeDtypeStruct(result.shape, result.dtype)
    return np.asarray(jax.ffi.ffi_call(f"maskops_{name}", like)(*operands, **attributes))


@pytest.mark.parametrize(
    ("counts", "numbers", "totals"),
    [
        (ones(4, 3), ones(4, 5, dtype="i4"), ones(4, dtype="i4")),
        (MASK, ones(3, 5, dtype="i4"), ones(4, dtype="i4")),
        (MASK, ones(5, 5, dtype="i4"), ones(5, dtype="i4")),
        (MASK, ones(4, 5, dtype="i2"), ones(4, dtype="i2")),
        (MASK, ones(4, 5, dtype="i4"), ones(4, dtype="i1")),
    ],
)
def test_a_list_of_cells_that_does_not_fit_is_refused(counts, numbers, totals):
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT"):
        jax.block_until_ready(jax.ffi.ffi_call("maskops_list_cells", [numbers, totals])(counts))


def assert_refused(*arguments):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="INVALID_ARGUMENT"):
        call(*arguments)


def mismatches(array):
    """Another dtype, a longer last axis and another rank."""
    yield array.astype(np.float16)
    yield ones(*array.shape[:-1], 7, dtype=array.dtype)
    yield ones(*array.shape, 2, 2, dtype=array.dtype)


@every_handler
def test_the_valid_call_runs(name):
    assert call(name, *CALLS[name]).any()


@every_handler
def test_mismatched_buffers(name):
    operands, result, attributes = CALLS[name]
    assert_refused(name, operands[:-1], result, attributes)
    for wrong in mismatches(result):
        assert_refused(name, operands, wrong, attributes)
    for at, operand in enumerate(operands):
        any_shape = name in ("check", "record", "count")
        for wrong in [] if operand is TOKEN else list(mismatches(operand))[: 1 if any_shape else 3]:
            assert_refused(name, [*operands[:at], wrong, *operands[at + 1 :]], result, attributes)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("check", {"lows": ints(0, 0)}),
        ("record", {"slot": np.int64(-1)}),
        ("record", {"slot": np.int64(1 << 20)}),
        ("expand", {"length": np.int64(13)}),
        ("expand", {"length": np.int64(-1)}),
        ("expand", {"length": "12"}),
        ("compress", {"batch_rank": np.int64(3)}),
        ("compress", {"batch_rank": np.int64(-1)}),
        ("compress", {"shape": ints(2**62, 3)}),
        ("scatter", {"reduce": "median"}),
        ("scatter", {"count_ties": True}),
        ("scatter", {"reshaped": np.int64(1), "reshaped_to": ints(9, 3), "x_shape": ints(9, 3)}),
        ("scatter", {"starts": ints(0, 1)}),
        ("scatter", {"steps": ints(0, -1)}),
        ("scatter", {"steps": ints(0, 2**62)}),
        ("scatter", {"x_shape": ints(9, 3)}),
        ("gather", {"axes": ints(-1, 2)}),
        ("gather", {"axes": ints(1, 1)}),
        ("gather", {"axes": ints(-1)}),
        ("propagate_reduce", {"reduce": "prod"}),
        ("propagate_reduce", {"count_ties": True}),
        ("sort_ids", {"segments": np.int64(5)}),
        ("ordered_scatter", {"reduce": "assign"}),
        ("ordered_scatter", {"wrap": True}),
        ("other_factors", {"x_shape": ints(-4, 3)}),
        ("softmax", {"x_shape": ints(4, 2)}),
    ],
)
def test_attributes_that_do_not_fit(name, changed):
    operands, result, attributes = CALLS[name]
    assert_refused(name, operands, result, attributes | changed)
    assert_refused(name, operands, result, {})
