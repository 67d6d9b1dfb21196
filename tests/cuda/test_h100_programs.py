"""What XLA compiles for an H100. It needs the CUDA module and JAX's CUDA plugin, but no GPU."""

import functools
import re
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies

import jax_maskops as mo
from benchmarks import programs
from jax_maskops import __main__ as self_check
from jax_maskops import _cuda

ROWS, WIDTH = 2**16, 512


@functools.cache
def h100():
    description = Path(__file__).with_name("h100.txtpb").read_text()
    topology = topologies.get_topology_desc(
        platform="cuda", topology="1x1x1", target_config=description
    )
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices, "gpu"), jax.P())


def like(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=h100())


def compiled(function, *arguments, options=None, **jit_options):
    return jax.jit(function, **jit_options).lower(*arguments).compile(options)


def kernels_in(program):
    return set(re.findall(r'custom_call_target="maskops_(\w+)"', program.as_text()))


def every_case(compiler_options=None, **options):
    def total(x, *others):
        return sum(jnp.sum(case(x, *others, **options) ** 2) for case in self_check.CASES.values())

    inputs = like(3001, 24), like(3001, 24, dtype=bool), like(3001, dtype="int32")
    return compiled(jax.value_and_grad(total), *inputs, options=compiler_options)


def thunks(function, *arguments, **jit_options):
    """What the host runs, in order: "xla" for XLA's own work, our targets, and lists for graphs."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"xla_dump_to": folder, "xla_gpu_autotune_level": 0}
        text = compiled(function, *arguments, options=options, **jit_options).as_text()
        sequence = max(Path(folder).glob("*.thunk_sequence*.txt")).read_text()
    targets = iter(re.findall(r'custom_call_target="maskops_(\w+)"', text))
    found = []
    for in_graph, kind in re.findall(r"^( *)\d+: k(\w+)", sequence, re.MULTILINE):
        thunk = [] if kind == "CommandBuffer" else next(targets) if kind == "CustomCall" else "xla"
        (found[-1] if in_graph else found).append(thunk)
    return found


def flat(found):
    return [one for thunk in found for one in (thunk if isinstance(thunk, list) else [thunk])]


def test_every_target_is_registered():
    assert kernels_in(every_case(implementation="ffi")) | kernels_in(
        mo.checked(every_case)()
    ) == set(_cuda.handlers)


def test_an_unregistered_target_would_not_compile():
    with pytest.raises(jax.errors.JaxRuntimeError, match="maskops_missing"):
        compiled(jax.ffi.ffi_call("maskops_missing", jax.ShapeDtypeStruct((3,), "f4")), like(3))


def into(function, *arguments, **options):
    return lambda x, ids, new: function(x, 0, ids, new, *arguments, **options)


def over(function, **options):
    return lambda x, ids, new: function(new, ids, len(x), **options)


def write_unique(x, ids, new):
    return mo.at(x)[ids].set(new, unique_indices=True)


def send(x, ids, new):
    return mo.gather_segment_sum(x, ids, ids, 999)


def send_activations(x, ids, new):
    return mo.segment_sum(jax.nn.relu(x[ids[::-1]] + x[ids]), ids, len(x))


# name: (function of a donated x, ids and updates; x's shape; dtype; updates; thunks under "drop")
ROUTES = {
    "row sum": (over(mo.segment_sum), (2_000, 128), "f4", 20_000, ["xla"] * 2),
    "long row sum": (over(mo.segment_sum), (2_000, 128), "f4", 70_000, ["scatter"]),
    "scalar sum": (into(mo.scatter_add), (10**7,), "f4", 60_000, ["xla"]),
    "long scalar sum": (into(mo.scatter_add), (10**7,), "f4", 100_000, ["scatter"]),
    "half sum": (over(mo.segment_sum), (2_000, 128), "bfloat16", 20_000, ["xla"] * 3),
    "large half sum": (into(mo.index_add), (2_000, 512), "bfloat16", 20_000, ["order", "scatter"]),
    "sparse half sum": (into(mo.index_add), (99_000, 128), "bfloat16", 99, ["order", "scatter"]),
    "mean": (over(mo.segment_mean), (2_000, 128), "f4", 20_000, ["xla"] * 5),
    "long mean": (over(mo.segment_mean), (2_000, 128), "f4", 70_000, ["order", "scatter"]),
    "unique cache write": (write_unique, (2**17, 1024), "bfloat16", 8_192, ["xla"]),
    "half messages": (send, (2_000, 64), "bfloat16", 20_000, ["xla"] * 3),
    "fixed sum": (into(mo.index_add, deterministic=True), (99,), "f4", 999, ["order", "scatter"]),
    "maximum": (into(mo.index_reduce, "amax"), (2_000, 128), "f4", 70_000, ["xla"]),
    "fixed maximum": (
        into(mo.index_reduce, "amax", deterministic=True),
        (9,),
        "f4",
        99,
        ["scatter"],
    ),
    "product": (into(mo.index_reduce, "prod"), (2_000,), "f4", 70_000, ["scatter"]),
    "cache write": (into(mo.index_copy), (2**17, 1024), "bfloat16", 8_192, ["superseded", "xla"]),
    "small cache write": (into(mo.index_copy), (2**17, 1024), "bfloat16", 32, ["xla"]),
    "softmax": (over(mo.segment_softmax), (2_000, 8), "f4", 20_000, ["xla"] * 5),
    "messages": (send, (2_000, 64), "f4", 20_000, ["xla"] * 2),
    "many messages": (send, (2_000, 64), "f4", 200_000, ["propagate"]),
}


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("name", ROUTES)
def test_the_default_route(name):
    function, shape, dtype, count, expected = ROUTES[name]
    x, new = like(*shape, dtype=dtype), like(count, *shape[1:], dtype=dtype)
    inputs = x, like(count, dtype="int32"), new
    with mo.options(mode="drop"):
        assert flat(thunks(function, *inputs, donate_argnums=0)) == expected


def test_a_long_sum_of_an_expression_builds_no_array_of_its_terms():
    nodes, edges = 170_000, 1_200_000
    program = compiled(send_activations, like(nodes, 128), like(edges, dtype="int32"), None)
    assert kernels_in(program) == {"check", "split_long_sums"}
    assert program.memory_analysis().temp_size_in_bytes < 4 * (1.1 * nodes * 128 + 2 * edges)


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax"])
def test_segments_need_no_check_no_sort_and_no_array_of_messages(reduce):
    nodes, edges = 170_000, 1_200_000
    shapes = jax.eval_shape(lambda: mo.Segments(jnp.zeros(edges, int), nodes))
    ends = [jax.tree.map(lambda own: like(*own.shape, dtype=own.dtype), shapes)] * 2

    def send(x, weights, *ends):
        return mo.gather_segment_reduce(x, *ends, reduce=reduce, weights=weights, fill_value=None)

    inputs = like(nodes, 128), like(edges), *ends
    assert kernels_in(compiled(send, *inputs)) <= {"propagate", "propagate_reduce"}
    gradient = compiled(jax.grad(lambda *a: jnp.sum(send(*a) ** 2), (0, 1)), *inputs)
    assert not kernels_in(gradient) & {"check", "order"}
    assert gradient.memory_analysis().temp_size_in_bytes < 4 * edges * 128 * 0.7


def thunks_of(problem, under_checked=False):
    inputs = jax.tree.map(lambda a: like(*a.shape, dtype=a.dtype), list(problem.arrays))
    run = mo.checked(thunks) if under_checked else thunks
    return run(problem.ours, *inputs, donate_argnums=0)


def test_a_decode_step_waits_once_and_under_checked_is_one_graph():
    problem = programs.language.decode_step(np.random.default_rng(0), length=16, heads=1)
    raising, recording = thunks_of(problem), thunks_of(problem, under_checked=True)
    assert [thunk for thunk in flat(raising) if thunk != "xla"] == ["check"]
    assert 1 <= sum(isinstance(thunk, list) for thunk in raising) <= 2
    (graph,) = recording
    assert [thunk for thunk in graph if thunk != "xla"] == ["record"]


@pytest.mark.parametrize(
    ("layer", "dtype", "shared"),
    [("convolution", "bfloat16", "order"), ("interaction", "float32", "split_long_sums")],
)
def test_a_graph_network_looks_at_each_array_of_ids_once(layer, dtype, shared):
    problem = programs.graphs.graph_network(
        np.random.default_rng(0), layer, 32, 999, 70_000, 32, dtype
    )
    found = flat(thunks_of(problem))
    assert 1 <= found.count("check") <= 2
    for target in ("order", "split_long_sums"):
        assert found.count(target) == (2 if target == shared else 0)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_a_check_needs_no_callback_which_the_compilation_cache_would_refuse(implementation):
    def lowered():
        read = jax.jit(lambda x, ids: mo.index_select(x, 0, ids, implementation=implementation))
        return read.lower(like(9), like(3, dtype="int32")).as_text()

    for target, text in (("check", lowered()), ("record", mo.checked(lowered)())):
        assert f"maskops_{target}" in text
        assert "callback" not in text


UPDATES = {
    "index_add": lambda x, ids, new: mo.index_add(x, 0, ids, new),
    "index_copy": lambda x, ids, new: mo.index_copy(x, 0, ids, new),
    "mean": lambda x, ids, new: mo.index_reduce(x, 0, ids, new, "mean", mode="drop"),
    "strided": lambda x, ids, new: mo.at(x)[ids, ::2].set(new[:, ::2]),
    "masked_scatter": lambda x, ids, new: mo.masked_scatter(
        x, jnp.arange(ROWS)[:, None] < ids[0], new
    ),
}


@pytest.mark.parametrize("implementation", [None, "ffi"])
@pytest.mark.parametrize("name", UPDATES)
def test_a_donated_x_is_not_copied(name, implementation):
    def scanned(x, ids, new):
        return jax.lax.scan(lambda x, step: (UPDATES[name](x, ids + step, new), None), x, ids)[0]

    for update in (UPDATES[name], scanned):
        inputs = like(ROWS, WIDTH), like(8, dtype="int32"), like(8, WIDTH)
        with mo.options(implementation=implementation):
            program = compiled(update, *inputs, donate_argnums=0)
        assert implementation is None or kernels_in(program) & {"scatter", "expand"}
        memory = program.memory_analysis()
        assert memory.alias_size_in_bytes == 4 * ROWS * WIDTH
        assert memory.temp_size_in_bytes < memory.alias_size_in_bytes / 100
        assert not re.search(
            rf"= f32\[{ROWS},{WIDTH}\]\S* (copy|fusion.*kind=kLoop)", program.as_text()
        )


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "bfloat16", "float64", "complex64", "complex128"]
)
@pytest.mark.parametrize("method", ["set", "add"])
def test_no_dtype_makes_xla_loop_or_copy(method, dtype):
    def update(x, ids, new):
        return getattr(mo.at(x)[ids], method)(new)

    with jax.enable_x64(True):
        inputs = like(ROWS, 64, dtype=dtype), like(999, dtype="int32"), like(999, 64, dtype=dtype)
        program = compiled(update, *inputs, donate_argnums=0)
    assert " while(" not in program.as_text()
    assert program.memory_analysis().temp_size_in_bytes < 1 << 20


def test_a_deterministic_row_sum_needs_little_memory_beside_its_data():
    total = functools.partial(mo.segment_sum, num_segments=50_000, deterministic=True)
    memory = compiled(total, like(2**19, 64), like(2**19, dtype="int32")).memory_analysis()
    assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 6


def test_every_handler_but_the_check_joins_cuda_graphs(tmp_path):
    dump = {"xla_dump_to": str(tmp_path), "xla_gpu_graph_min_graph_size": 1}
    checks = every_case(dump, implementation="ffi").as_text().count('target="maskops_check"')
    sequence = max(tmp_path.glob("*.thunk_sequence*.txt"))
    # The thunks inside a graph are indented.
    calls = re.findall(r"^( *)\d+: kCustomCall", sequence.read_text(), re.MULTILINE)
    assert 0 < calls.count("") == checks < len(calls)
