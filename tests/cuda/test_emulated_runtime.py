"""What the handlers ask of the CUDA runtime, and what changes with the order of the threads."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_maskops as mo
from jax_maskops import __main__ as self_check
from jax_maskops._lowering import backends

FFI = {"implementation": "ffi", "mode": "drop"}
ERRORS = (jax.errors.JaxRuntimeError, ValueError)


def with_gradient(name, mode):
    options = {"implementation": "ffi"} | ({} if name == "masked_fill" else {"mode": mode})
    case = functools.partial(self_check.CASES[name], **options)
    run = jax.jit(jax.value_and_grad(lambda *inputs: jnp.sum(case(*inputs) ** 2)))
    inputs = [array[:300] for array in self_check._inputs(jax.devices()[0])]
    return lambda: jax.block_until_ready(run(*inputs))


@pytest.mark.parametrize("name", self_check.CASES)
def test_nothing_waits_for_the_device_under_drop(name, shim):
    shim.waits = shim.work = 0
    with_gradient(name, "drop")()
    assert shim.work > 0
    assert shim.waits == 0


def counted(shim, function, *arguments):
    """Our handlers' (operations, waits, sorts) in one run of the function."""
    shim.operations = shim.waits = shim.sorts = 0
    jax.block_until_ready(function(*arguments))
    return shim.operations, shim.waits, shim.sorts


def test_a_check_is_one_kernel_and_waits_only_to_raise(shim):
    read = jax.jit(lambda x, i, j: mo.at(x)[i, j].get())
    arguments = jnp.ones((4, 4)), np.zeros(9_000, np.int32), np.zeros(9_000, np.int8)
    assert counted(shim, read, *arguments) == (1, 1, 0)
    assert counted(shim, mo.checked(read), *arguments) == (1, 0, 0)


# name: (function of x, ids and updates, dtype, updates, our operations, our sorts)
COUNTS = {
    "long sum": (lambda x, i, v: mo.index_add(x, 0, i, v), "float32", 100_000, 1, 0),
    "overwrite": (lambda x, i, v: mo.index_copy(x, 0, i, v), "bfloat16", 8_192, 2, 0),
    "messages": (lambda x, i, v: mo.gather_segment_sum(x, i, i, len(x)), "float32", 70_000, 2, 0),
    "split sum": (lambda x, i, v: mo.index_add(x, 0, i, v * v), "float32", 70_000, 3, 0),
    "nothing": (lambda x, i, v: mo.index_add(x, 0, i[:0], v[:0]), "bfloat16", 1, 1, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_operations_of_the_default_routes(name, shim):
    function, dtype, count, operations, sorts = COUNTS[name]
    run = jax.jit(mo.options(mode="drop")(function), donate_argnums=0)
    arguments = jnp.zeros((99, 8), dtype), np.arange(count) % 99, np.ones((count, 8), dtype)
    assert counted(shim, run, *arguments) == (operations, 0, sorts)


@pytest.mark.parametrize("edges", [20_000, 200_000])
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax"])
def test_a_call_with_segments_is_two_kernels_and_no_sort(reduce, edges, shim):
    senders, receivers = jax.block_until_ready(
        [mo.Segments(np.arange(edges) % n, 999) for n in (999, 7)]
    )
    x = jnp.ones((999, 4))
    send = jax.jit(lambda x, *ends: mo.gather_segment_reduce(x, *ends, reduce=reduce))
    assert counted(shim, send, x, senders, receivers) == (2, 0, 0)
    rows = jax.jit(getattr(mo, f"segment_{reduce.removeprefix('a')}"))
    assert counted(shim, rows, jnp.ones((edges, 4)), receivers) == (2, 0, 0)
    if reduce == "sum":
        back = jax.jit(jax.grad(lambda x, *ends: jnp.sum(send(x, *ends) * x)))
        assert counted(shim, back, x, senders, receivers) == (4, 0, 0)


def test_calls_on_the_same_ids_share_a_sort(shim):
    @jax.jit
    @mo.options(mode="drop", deterministic=True)
    def network(x, senders, receivers):
        wide = mo.gather_segment_sum(x, senders, receivers, len(x))
        narrow = mo.segment_mean(wide[senders, :3].astype("bfloat16"), receivers, len(x))
        return mo.segment_sum(narrow[senders, 0], receivers, len(x))

    ids = np.arange(900) % 30
    assert counted(shim, network, jnp.ones((30, 24)), ids[::-1], ids)[2] == 1


def test_a_card_that_cannot_load_the_kernels_says_why(shim):
    module = backends.BACKENDS["cpu"].module
    shim.calls_to_fail = 3  # after choosing the device, and finding it
    assert module.why_unusable([5]) == "CUDA failed while loading kernels: injected error"
    assert module.why_unusable([5]) is None


@pytest.mark.parametrize("name", self_check.CASES)
def test_a_failure_of_any_runtime_call_is_raised(name, shim):
    run = with_gradient(name, "raise")
    run()  # the first call also sets the device up
    shim.calls_to_fail = 10**6
    expected = run()
    calls = 10**6 - shim.calls_to_fail
    assert calls > 0
    for failing in range(1, calls + 1):
        shim.calls_to_fail = failing
        with pytest.raises(ERRORS, match=r"CUDA failed while .*: injected error"):
            run()
    assert all(map(np.array_equal, run(), expected))


def test_a_workspace_that_is_too_small_is_refused(monkeypatch):
    def one_byte_short(*call, needs=backends.Backend.needs):
        workspace, sort = needs(*call)
        return workspace - 1, sort

    monkeypatch.setattr(backends.Backend, "needs", one_byte_short)
    with pytest.raises(ERRORS, match="workspace is too small"):
        mo.masked_select(np.ones(77), np.ones(77, bool), size=5, **FFI).block_until_ready()


def outcomes(shim, function, *arguments):
    """The different results that a few orders of blocks and threads give."""
    seen = set()
    for shim.seed in range(4):
        seen.add(np.asarray(function(*arguments)).tobytes())
    return seen


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod"])
def test_deterministic_results_do_not_depend_on_the_order(reduce, shim):
    rng = np.random.default_rng(0)
    ids, source = rng.integers(0, 9, 5_000), rng.uniform(0.9, 1.1, 5_000)

    def run(deterministic):
        return mo.index_reduce(
            np.ones(9), 0, ids, source, reduce, deterministic=deterministic, **FFI
        )

    with jax.enable_x64(True):
        assert len(outcomes(shim, run, True)) == 1
        assert len(outcomes(shim, run, False)) > 1  # so the seed does change the order


@pytest.mark.parametrize("reduce", ["assign", "amax", "amin"])
@pytest.mark.parametrize("entries", [200, 5_000])
def test_overwrites_and_extrema_never_depend_on_the_order(reduce, entries, shim):
    rng = np.random.default_rng(1)
    ids = rng.integers(0, 40, entries)
    zeros, nans = rng.choice([0, 1 << 31], entries), 0x7FC00000 + np.arange(entries)
    source = np.where(ids % 2, zeros, zeros | nans).astype(np.uint32).view(np.float32)
    run = functools.partial(mo.put_along_axis, np.zeros(40, np.float32), ids, source, 0, reduce)
    assert len(outcomes(shim, functools.partial(run, **FFI))) == 1


@pytest.mark.parametrize("reduce", ["assign", "sum", "mean", "prod", "amax"])
def test_the_cost_of_an_update_in_place_does_not_follow_x(reduce, shim):
    def update(x, ids, source):
        return mo.put_along_axis(x, ids, source, 0, reduce, **FFI)

    run = jax.jit(update, donate_argnums=0)
    for dtype, width, entries in itertools.product(("float32", "bfloat16"), (1, 32), (8, 2_000)):
        ids, source = np.arange(entries)[:, None] * 7, np.ones((entries, width), dtype)
        costs = []
        for rows in (150_000, 300_000):
            x, shim.work = jnp.zeros((rows, width), dtype), 0
            program = run.lower(x, ids, source).compile()
            program(x, ids, source).block_until_ready()
            costs.append((shim.work, program.memory_analysis().temp_size_in_bytes))
        assert costs[0] == costs[1]
        assert costs[0][0] > 0


@pytest.mark.parametrize(
    ("row", "dtype", "deterministic", "sorts"),
    [
        ((), "float32", False, 0),
        ((64,), "float32", False, 0),
        ((), "float16", False, 0),
        ((64,), "float16", False, 1),
        ((), "float32", True, 1),
    ],
)
def test_a_sum_sorts_only_for_half_precision_rows_or_determinism(
    row, dtype, deterministic, sorts, shim
):
    data, ids, shim.sorts = np.ones((3_000, *row), dtype), np.arange(3_000) % 10, 0
    total = mo.segment_sum(data, ids, 10, deterministic=deterministic, **FFI)
    assert (np.asarray(total) == 300).all()
    assert shim.sorts == sorts


@pytest.mark.parametrize(
    ("flags", "sorts"),
    [
        ("--xla_gpu_deterministic_ops=true", 1),
        ("--xla_gpu_exclude_nondeterministic_ops --xla_dump_hlo_as_text", 1),
        ("--xla_gpu_deterministic_ops=false", 0),
    ],
)
def test_xlas_flag_asks_for_determinism(flags, sorts, shim, monkeypatch):
    data, ids = jnp.ones((300, 8)), jnp.arange(300) % 10
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert counted(shim, jax.jit(lambda *a: mo.segment_sum(*a, 10)), data, ids)[2] == sorts
    send = jax.jit(lambda data, ids: mo.gather_segment_sum(data, ids, ids, 10))
    assert counted(shim, send, data, ids)[2] == sorts
