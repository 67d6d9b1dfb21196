"""Four devices: the values, and what the compiled programs communicate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled_programs import collectives, kernels, operations
from jax import P
from jax.sharding import AxisType
from transformation_cases import CASES, FUNCTIONAL, assert_close, named, over, raises_bad_input

import jax_maskops as mo
from jax_maskops._primitives.routing import cpu, meshes

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
SCALAR_REDUCTION = ("all-reduce", ())

either_type = pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=["auto", "explicit"])


def square_mesh(first, second=None):
    return jax.make_mesh((2, 2), ("p", "q"), (first, second or first))


def spec(axes, split):
    """`split` maps axis letters to mesh axes. An array uses each for its first axis that can."""
    entries = [split.get(axis) for axis in axes]
    return P(*(None if entry in entries[:at] else entry for at, entry in enumerate(entries)))


def input_specs(case, split):
    return [spec(axes, split) for axes in (case.result_axes, *case.axes)]


def output_specs(case, split):
    gradients = [case.axes[at] for at in case.floats if case.differentiable]
    return [spec(axes, split) for axes in (case.result_axes, *gradients)]


def run_sharded(case, mesh, split, mode, function=None, **options):
    """Checks the result and the gradients, and returns their compiled program."""
    ins, outs = (
        [jax.NamedSharding(mesh, one) for one in specs(case, split)]
        for specs in (input_specs, output_specs)
    )
    inputs = case.inputs(mode)
    function = function or case.bound(mode, **options)

    def typed(*arguments):
        result = function(*arguments)
        if not mesh.explicit_axes:
            return result
        kept = {axis: name for axis, name in split.items() if name in mesh.explicit_axes}
        return jax.sharding.reshard(result, spec(case.result_axes, kept))

    with jax.set_mesh(mesh):
        placed = jax.device_put(inputs, ins)
        compiled = jax.jit(case.with_gradients(typed), out_shardings=outs).lower(*placed).compile()
        found = compiled(*placed)
    assert_close(found, case.expected(*inputs))
    return compiled


def has_sums_across(case, letters):
    """Whether shards must meet: in a running count, a dot product or a shared array's gradient."""
    present = set(letters) & set("".join(case.axes))
    return bool(present & {*case.counts_along, *case.sums_along}) or any(
        present - set(case.axes[at]) for at in case.floats
    )


BATCH_AND_FEATURES = {"b": "p", "f": "q"}


@either_type
@over(CASES)
def test_drop_communicates_nothing_along_batch_and_features(case, kind):
    # Forced, since the default leaves calls as small as these to XLA.
    forced = "ffi" if kind == EXPLICIT and not case.counts_along else None
    compiled = run_sharded(
        case, square_mesh(kind), BATCH_AND_FEATURES, "drop", implementation=forced
    )
    summed = has_sums_across(case, "bf")
    assert operations(compiled) == ({"all-reduce"} if summed else set())
    if forced or kind == AUTO:
        assert bool(kernels(compiled.as_text())) == bool(forced)


@either_type
@over(FUNCTIONAL, lambda case: case.checks)
def test_raise_adds_at_most_one_scalar_reduction(case, kind):
    compiled = run_sharded(case, square_mesh(kind), BATCH_AND_FEATURES, "raise")
    assert "check" in kernels(compiled.as_text())
    if has_sums_across(case, "bf"):
        assert operations(compiled) == {"all-reduce"}
    else:
        # XLA takes a reduction over two mesh axes one axis at a time.
        stages = len(set(case.axes[1]) & set("bf"))
        assert collectives(compiled) == [SCALAR_REDUCTION] * stages


@pytest.mark.parametrize(
    ("kind", "split"),
    [(AUTO, BATCH_AND_FEATURES), (EXPLICIT, {"b": "p"})],
    ids=["auto", "explicit"],
)
def test_an_embedding_merge_with_its_mask_expanded_as_in_torch(kind, split):
    def merge(x, mask, source):
        return mo.masked_scatter(x, jnp.broadcast_to(mask, x.shape), source)

    compiled = run_sharded(*named("masked_scatter"), square_mesh(kind), split, "raise", merge)
    assert operations(compiled) == {"all-reduce"}


def combines_updates(case):
    """Overwrites depend on the updates' order, and a product's gradient sorts them."""
    ordered = ("scatter", "index_copy", "index_fill", "put_along_axis")
    products = ("prod", "multiply", "divide", "set")
    scatters = "e" in "".join(case.axes)
    return scatters and case.function not in ordered and not case.name.endswith(products)


@either_type
@over(FUNCTIONAL, combines_updates)
def test_updates_sharded_along_the_scattered_axis_are_reduced_locally(case, kind):
    compiled = run_sharded(case, square_mesh(kind), {"e": "p", "f": "q"}, "drop")
    assert operations(compiled) == {"all-reduce"}


@pytest.mark.parametrize("split", [{"e": "p", "f": "q"}, {"n": "p", "e": "p", "b": "q"}], ids=str)
@over(FUNCTIONAL, combines_updates)
def test_kernels_on_the_shards_of_an_auto_mesh(case, split, monkeypatch):
    monkeypatch.setattr(meshes, "_pays", lambda *sizes: True)
    monkeypatch.setattr(cpu, "prefers_kernel", lambda kernel, site: True)
    compiled = run_sharded(case, square_mesh(AUTO), split, "raise")
    assert set(kernels(compiled.as_text())) - {"check"}


@over(FUNCTIONAL)
def test_a_mixed_mesh_with_the_indexed_and_scattered_axes_sharded(case):
    run_sharded(
        case, square_mesh(EXPLICIT, AUTO), {"n": "p", "k": "p", "e": "p", "b": "q"}, "raise"
    )


@over(FUNCTIONAL)
def test_explicit_shardings_need_not_agree(case):
    """Each input is sharded in turn, along each of its axes, with the others sharded otherwise."""
    inputs, mesh = case.inputs(), square_mesh(EXPLICIT)

    def second_order(*arguments):
        function, floats = case.of_floats(case.bound(), arguments)
        loss = lambda *floats: jnp.sin(function(*floats).astype(float)).sum()  # noqa: E731
        gradients = jax.grad(loss, range(len(floats)))
        return jax.jvp(gradients, floats, floats)[1]

    choices = [(at, axis) for at, axes in enumerate(case.axes) for axis in set(axes) - {"1"}]
    for chosen, axis in sorted(choices):
        specs = [
            spec(axes, {axis: "p"} if at == chosen else {"f": "p", "b": "q"})
            for at, axes in enumerate(case.axes)
        ]
        with jax.set_mesh(mesh):
            placed = jax.device_put(inputs[1:], specs)
            gradients = jax.jit(second_order).trace(*placed).out_info
        assert [one.sharding.spec for one in gradients] == [
            jax.typeof(placed[at]).sharding.spec for at in case.floats
        ]


def per_shard(case, split, **keywords):
    def manual(function):
        specs = input_specs(case, split)
        return jax.shard_map(function, in_specs=tuple(specs[1:]), out_specs=specs[0], **keywords)

    return manual


def independent(case):
    """The batch and feature axes along which the case is many problems."""
    return {
        axis: name
        for axis, name in BATCH_AND_FEATURES.items()
        if axis in case.result_axes and axis not in case.counts_along
    }


@pytest.mark.parametrize(("mode", "check_vma"), [("drop", True), ("raise", False)])
@over(CASES, independent)
def test_shard_map_runs_the_kernels_on_each_shard(case, mode, check_vma):
    split = independent(case)
    function = per_shard(case, split, check_vma=check_vma)(case.bound(mode, "ffi"))
    compiled = run_sharded(case, square_mesh(AUTO), split, mode, function)
    assert kernels(compiled.as_text()) or not case.has_kernels
    assert operations(compiled) <= {"all-reduce"}
    if len(split) == 2 and not has_sums_across(case, "bf"):
        assert collectives(compiled) == [SCALAR_REDUCTION] * (mode == "raise" and case.checks)


@pytest.mark.parametrize("check_vma", [True, False])
@over(FUNCTIONAL, lambda case: case.differentiable)
def test_a_replicated_operand_gets_every_shards_gradient(case, check_vma):
    """Each shard has its own indices or mask, and they all share the floats."""
    shared, implementation = case.arguments(), None if check_vma else "xla"
    problems = [
        [
            shared[at] if at in case.floats else own
            for at, own in enumerate(case.arguments(seed=seed))
        ]
        for seed in range(4)
    ]
    arguments = [
        arrays[0] if at in case.floats else np.stack(arrays)
        for at, arrays in enumerate(zip(*problems, strict=True))
    ]

    def on_shard(*arrays):
        own = [array if at in case.floats else array[0] for at, array in enumerate(arrays)]
        return case.bound("raise", implementation)(*own)[None]

    specs = tuple(P() if at in case.floats else P("p") for at in range(len(shared)))
    mesh = jax.make_mesh((4,), ("p",), (AUTO,))
    function = jax.shard_map(
        on_shard, mesh=mesh, in_specs=specs, out_specs=P("p"), check_vma=check_vma
    )
    found = jax.jit(case.with_gradients(function))(np.stack([case.cotangent()] * 4), *arguments)
    results, *gradients = zip(
        *(case.expected(case.cotangent(), *own) for own in problems), strict=True
    )
    assert_close(found, [np.stack(results), *(np.sum(parts, 0) for parts in gradients)])


FEW = named(
    "scatter", "index_add", "at-max", "at-mask-add", "segment_softmax", "gather_segment_sum-heads"
)


@pytest.mark.parametrize(
    ("mode", "implementation"), [("drop", None), ("raise", None), ("raise", "xla")]
)
@either_type
@over(FEW)
def test_a_partly_manual_mesh(case, kind, mode, implementation):
    function = per_shard(case, {"b": "p"}, axis_names={"p"})(case.bound(mode, implementation))
    compiled = run_sharded(case, square_mesh(kind), BATCH_AND_FEATURES, mode, function)
    assert operations(compiled) <= {"all-reduce"}


@pytest.mark.parametrize("implementation", [None, "xla"])
@either_type
@over(FEW + named("masked_scatter"))
def test_in_shardings_alone_without_a_current_mesh(case, kind, implementation):
    mesh = square_mesh(kind)
    shardings = [jax.NamedSharding(mesh, one) for one in input_specs(case, BATCH_AND_FEATURES)]
    function = jax.jit(case.bound("raise", implementation), in_shardings=shardings[1:])
    compiled = function.lower(*case.arguments()).compile()
    assert_close(compiled(*case.arguments()), case.expected(*case.inputs())[0])
    assert operations(compiled) <= {"all-reduce"}


@either_type
@over(FEW + named("masked_scatter"))
def test_eager_calls_on_sharded_arrays(case, kind):
    mesh = square_mesh(kind)
    shardings = [jax.NamedSharding(mesh, one) for one in input_specs(case, BATCH_AND_FEATURES)]
    placed = jax.device_put(case.inputs(), shardings)
    found = case.with_gradients(case.bound())(*placed)
    assert_close(found, case.expected(*case.inputs()))
    assert found[0].sharding.is_equivalent_to(shardings[0], found[0].ndim)


@either_type
@over(FUNCTIONAL)
def test_vmap_over_a_sharded_axis(case, kind):
    """The first argument is shared, as a model's parameters are."""
    problems = [[case.arguments()[0], *case.arguments("drop", seed)[1:]] for seed in range(4)]
    stacked = [np.stack(arrays) for arrays in zip(*problems, strict=True)][1:]
    mapped = jax.vmap(case.bound("drop"), (None, *[0] * len(stacked)))

    def loss(shared, *others):
        results = mapped(shared, *others)
        return jnp.sum(results * case.cotangent()), results

    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        placed = jax.device_put(problems[0][0], P()), *jax.device_put(stacked, P("p"))
        compiled = jax.jit(jax.grad(loss, has_aux=True)).lower(*placed).compile()
        gradient, found = compiled(*placed)
    results, *gradients = zip(
        *(case.expected(case.cotangent(), *own) for own in problems), strict=True
    )
    assert_close(found, np.stack(results))
    assert_close(gradient, np.sum(gradients[0], 0) if gradients else np.zeros_like(gradient))
    assert operations(compiled) <= {"all-reduce"}


@pytest.fixture(params=[AUTO, EXPLICIT], ids=["auto", "explicit"])
def shard(request):
    """Splits an array's first axis four ways."""
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (request.param,))):
        yield lambda array: jax.device_put(array, P("p"))


def test_only_explicit_axes_sum_wide_rows_with_a_kernel_on_each_shard(shard):
    data, ids = shard(np.ones((4096, 64), np.float32)), shard(np.arange(4096) % 8)
    compiled = (
        jax.jit(lambda *arrays: mo.segment_sum(*arrays, 8, mode="drop")).lower(data, ids).compile()
    )
    assert kernels(compiled.as_text()) == ["scatter"] * len(data.sharding.mesh.explicit_axes)
    assert set(collectives(compiled)) - {("all-reduce", (8, 1))} == {("all-reduce", (8, 64))}
    assert (np.asarray(compiled(data, ids)) == 512).all()


@pytest.mark.parametrize("function", [mo.segment_max, mo.segment_min])
def test_a_nan_on_any_shard_reaches_the_extremum(function, shard):
    data = np.where(np.eye(4, 5), np.nan, 1).astype(np.float32)
    found = function(shard(data), shard(np.zeros(4, np.int32)), 1)
    np.testing.assert_array_equal(found, [[np.nan] * 4 + [1]])


@pytest.mark.parametrize(("dtype", "large"), [(jnp.bfloat16, 256), (jnp.float16, 2048)])
def test_half_precision_rounds_once_across_shards(dtype, large, shard):
    """A shard's own sum, large + 1, has no half-precision form."""
    data, ids = np.array([large, 1, -large, 1] * 2, dtype), shard(np.zeros(8, np.int32))

    @jax.jit
    def sums(data, ids):
        one = jnp.ones(1, dtype)
        _, read = jax.vjp(lambda table: mo.index_select(table, 0, ids), one)
        _, fill = jax.vjp(lambda value: mo.masked_fill(data, ids == 0, value), one)
        passed = mo.gather_segment_sum(one, ids, ids, 1, weights=data)
        return (
            mo.segment_sum(data, ids, 1),
            8 * mo.segment_mean(data, ids, 1),
            passed,
            *read(data),
            *fill(data),
        )

    assert [float(np.asarray(total)[0]) for total in sums(shard(data), ids)] == [4] * 5


@pytest.mark.parametrize("dtype", [bool, np.int8, jnp.float8_e4m3fn, jnp.bfloat16, np.complex64])
def test_a_selection_across_shards_keeps_every_bit(dtype, shard):
    x = np.array([-0.0, 1, 2, -3, 0, 5, 6, 7] * 2).astype(dtype)
    mask = np.arange(16) % 3 != 1
    found = mo.masked_select(shard(x), shard(mask))
    assert np.asarray(found).tobytes() == x[mask].tobytes()


@pytest.mark.parametrize("dtype", [bool, np.int8, np.complex64])
def test_other_dtypes_sum_across_shards(dtype, shard):
    data, ids = np.array([100, 100, 0, 1] * 2).astype(dtype), np.array([0, 0, 1, 2] * 2)
    expected = np.zeros(3, dtype)
    np.add.at(expected, ids, data)
    np.testing.assert_array_equal(mo.segment_sum(shard(data), shard(ids), 3), expected, strict=True)


def test_shards_that_part_ways_are_not_made_to_meet():
    def on_shard(index):
        read = jax.jit(lambda index: mo.index_select(jnp.arange(9), 0, index))
        return jax.lax.cond(
            index[0] > 1, read, lambda index: mo.gather(-index, 0, 0 * index), index
        )

    mesh = jax.make_mesh((4,), ("p",), (AUTO,))
    function = jax.jit(jax.shard_map(on_shard, mesh=mesh, in_specs=P("p"), out_specs=P("p")))
    assert not collectives(function.lower(np.arange(4)).compile())
    assert function(np.arange(4)).tolist() == [0, -1, 2, 3]


@pytest.mark.parametrize("implementation", [None, "xla"])
@pytest.mark.parametrize(("bad", "shown"), [(-(2**40), f"index {-(2**40)}"), (2**62, "index")])
def test_the_error_never_names_another_value(bad, shown, implementation, shard):
    def read(*index):
        with jax.enable_x64(True):
            placed = shard(np.array(index))
            return mo.index_select(np.arange(3), 0, placed, implementation=implementation).tolist()

    with raises_bad_input() as error:
        read(0, 0, bad, 0)
    error.match(f"index_select: {shown} is out of range")
    assert read(0, 2, 1, 0) == [0, 2, 1, 0]


@either_type
def test_nested_and_eager_shard_maps(kind):
    (case,) = named("at-max")
    inner = per_shard(case, {"f": "q"}, axis_names={"q"})(case.bound())
    nested = jax.jit(per_shard(case, {"b": "p"}, axis_names={"p"})(inner))
    eager = case.with_gradients(per_shard(case, BATCH_AND_FEATURES)(case.bound()))
    with jax.set_mesh(square_mesh(kind)):
        placed = jax.device_put(case.inputs(), input_specs(case, BATCH_AND_FEATURES))
        result, found = nested(*placed[1:]), eager(*placed)
    assert_close(found, case.expected(*case.inputs()))
    assert_close(result, found[0])


def test_pmap():
    (case,) = named("at-max")
    problems = [case.inputs(seed=seed) for seed in range(4)]
    found = jax.pmap(case.with_gradients(case.bound()))(*map(np.stack, zip(*problems, strict=True)))
    assert_close(
        found, list(map(np.stack, zip(*(case.expected(*own) for own in problems), strict=True)))
    )


@either_type
@pytest.mark.parametrize("size", [1, 3])
def test_axes_that_the_mesh_does_not_divide(kind, size):
    """Batch axes of these sizes stay whole, beside features that are split."""
    x, index = np.arange(size * 24.0, dtype=np.float32).reshape(size, 6, 4), np.array([5, 0, 5])
    mask = x[..., :1] % 8 == 0

    def both(x):
        merged = mo.masked_scatter(x, mask, x[:, :3].reshape(-1, 4))
        return mo.index_reduce(merged, 1, index, mo.index_select(x, 1, index), "mean")

    expected = both(x)
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        placed = jax.device_put(x, P(None, None, "p"))
        compiled = jax.jit(both).lower(placed).compile()
        assert_close(compiled(placed), expected)
    assert not collectives(compiled)


@either_type
def test_a_sharded_ref_keeps_its_sharding_and_survives_an_error(kind):
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        ref = jax.new_ref(jax.device_put(np.zeros((4, 2), np.float32), P("p")))
        mo.scatter_(ref, 1, jax.device_put(np.array([[0], [1], [1], [0]]), P("p")), 7)
        with raises_bad_input():
            mo.scatter_(ref, 1, jax.device_put(np.array([[1], [0], [2], [1]]), P("p")), 8)
        assert ref[...].tolist() == [[7, 0], [0, 7], [0, 7], [7, 0]]
        assert ref[...].sharding.shard_shape((4, 2)) == (1, 2)


@either_type
@over(named("index_add", "masked_scatter", "segment_max"))
def test_a_sharded_program_exports_and_lowers_for_tpu(case, kind):
    function = jax.jit(case.with_gradients(case.bound("drop", "xla")))
    with jax.set_mesh(square_mesh(kind)):
        placed = jax.device_put(case.inputs("drop"), input_specs(case, BATCH_AND_FEATURES))
        found = jax.export.export(function, platforms=("cpu", "tpu"))(*placed).call(*placed)
    assert_close(found, case.expected(*case.inputs("drop")))


@over(FUNCTIONAL)
def test_any_mixture_of_explicit_shardings(case):
    random, inputs = np.random.default_rng(0), case.inputs()
    for _ in range(3):
        specs = [
            spec(
                axes, dict(zip(random.permutation(sorted(set(axes) - {"1"})), names, strict=False))
            )
            for axes in case.axes
            for names in [random.permutation(["p", "q", None])]
        ]
        with jax.set_mesh(square_mesh(EXPLICIT)):
            found = jax.jit(case.bound())(*jax.device_put(inputs[1:], specs))
        assert_close(found, case.expected(*inputs)[0])


@either_type
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("split_ids", [P(), P("p")])
def test_the_gradient_of_a_table_that_is_split_by_rows_stays_split(split_ids, dtype, kind):
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        arrays = np.ones((8192, 64), dtype), np.arange(64) * 100
        table, ids = jax.device_put(arrays, (P("p"), split_ids))
        gradient = jax.grad(lambda table, ids: (mo.index_select(table, 0, ids) ** 2).sum())
        compiled = jax.jit(gradient, out_shardings=P("p")).lower(table, ids).compile()
        found = np.asarray(compiled(table, ids), float)
    assert compiled.memory_analysis().temp_size_in_bytes <= table.size + 50_000  # one f32 shard
    assert all(np.prod(shape) <= 64 * 64 for _, shape in collectives(compiled))
    assert found.sum() == found[:6400:100].sum() == 2 * 64 * 64


@pytest.mark.parametrize("method", ["set", "max", "min"])
@pytest.mark.parametrize("cells", [2, 4000])
def test_duplicates_and_nans_in_other_shards(cells, method, shard):
    ids, new = np.arange(64) % 2, np.arange(64, dtype=np.float32) - 9
    new[20] = np.nan
    found = getattr(mo.at(np.zeros(cells, np.float32))[shard(ids)], method)(shard(new))
    expected = {"set": [53, 54], "max": [np.nan, 54], "min": [np.nan, -8]}[method]
    np.testing.assert_array_equal(np.asarray(found)[:2], expected)


@pytest.mark.parametrize("cells", [4, 50_000])
def test_a_long_sum_across_shards(cells, shard):
    ids, new = shard(np.arange(2**21, dtype=np.int32) % 2), shard(np.full(2**21, 0.1, np.float32))
    found = np.asarray(mo.segment_sum(new, ids, cells))
    np.testing.assert_allclose(found[:3], [2**20 / 10, 2**20 / 10, 0], 1e-4)
