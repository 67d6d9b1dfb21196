"""vmap over any arguments and any axis, nested, and under grad."""

import itertools

import jax
import numpy as np
import pytest
from compiled_programs import kernels
from transformation_cases import CASES, FUNCTIONAL, assert_close, named, over, raises_bad_input

import jax_maskops as mo


def mapped_arguments(case, axes, mode):
    """Three problems that share their unmapped arguments, and the same stacked along `axes`."""
    shared = case.arguments(mode)
    problems = [
        [
            same if axis is None else own
            for same, own, axis in zip(shared, case.arguments(mode, seed), axes, strict=True)
        ]
        for seed in (1, 2, 3)
    ]
    stacked = [
        arrays[0] if axis is None else np.stack(arrays, axis)
        for *arrays, axis in zip(*problems, axes, strict=True)
    ]
    return problems, stacked


def subsets(case):
    """Every choice of mapped arguments. The mapped axis is first, second or last."""
    axes = (-1, 0, 1)
    choices = [(None, axes[at % 3]) for at in range(len(case.axes))]
    return list(itertools.product(*choices))[1:]


def one_by_one(case, problems):
    results = [case.expected(case.cotangent(), *problem) for problem in problems]
    return [np.stack(arrays) for arrays in zip(*results, strict=True)]


@over(CASES)
def test_every_subset_of_arguments_takes_the_same_kernel_calls(case):
    function = case.bound("raise", "ffi")
    problems, stacked = zip(
        *(mapped_arguments(case, axes, "raise") for axes in subsets(case)), strict=True
    )

    def all_subsets(stacked):
        return [
            jax.vmap(function, axes)(*arrays)
            for axes, arrays in zip(subsets(case), stacked, strict=True)
        ]

    def calls(lowered):
        """Without CUDA's sorts, which a batch of graphs needs even if each has an ordering."""
        return [name for name in kernels(lowered.as_text()) if name != "order"]

    lowered = jax.jit(all_subsets).lower(stacked)
    single = calls(jax.jit(function).lower(*case.arguments()))
    if case.name in ("Segments-sum", "Segments-max", "Segments-select"):  # vmap drops the ordering
        single = [name.removeprefix("ordered_") for name in single if name != "sort_ids"]
    reads_shared_x_by_coordinates = case.name in ("at-mask-get", "at-mask-add", "at-move-set")
    if not reads_shared_x_by_coordinates:
        assert single and calls(lowered) == single * len(stacked)
    assert "while" not in lowered.as_text()
    assert_close(lowered.compile()(stacked), [one_by_one(case, some)[0] for some in problems])


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@over(FUNCTIONAL)
def test_nested_with_gradients(case, implementation):
    """The outer map is over indices and masks, and the inner one over the floats."""
    floats = [at in case.floats for at in range(len(case.axes))]
    inner, outer = (
        [0 if is_float == side else None for is_float in floats] for side in (True, False)
    )
    rows, by_row = mapped_arguments(case, outer, "drop")
    columns, by_column = mapped_arguments(case, inner, "drop")

    def merged(row, column):
        return [column[at] if is_float else row[at] for at, is_float in enumerate(floats)]

    function = case.with_gradients(case.bound("drop", implementation))
    nested = jax.jit(jax.vmap(jax.vmap(function, (None, *inner)), (None, *outer)))
    expected = [one_by_one(case, [merged(row, column) for column in columns]) for row in rows]
    assert_close(
        nested(case.cotangent(), *merged(by_row, by_column)),
        [np.stack(arrays) for arrays in zip(*expected, strict=True)],
    )


IDS, MASKS = np.zeros((32, 2), np.int32), np.zeros((32, 4096), bool)


@pytest.mark.parametrize("implementation", [None, "xla"])
@pytest.mark.parametrize(
    ("read", "mapped"),
    [
        (lambda table, ids, **options: mo.index_select(table, 0, ids, **options), IDS),
        (lambda table, ids, **options: mo.gather(table, 0, ids[:, None], **options), IDS),
        (lambda table, ids, **options: mo.at(table)[ids, ::2].get(**options), IDS),
        (lambda table, ids, **options: mo.gather_segment_sum(table, ids, ids, 2, **options), IDS),
        (lambda table, mask, **options: mo.at(table)[mask].get(2, **options), MASKS),
    ],
    ids=["index_select", "gather", "at", "gather_segment_sum", "mask"],
)
def test_a_shared_table_is_not_copied_for_each_element(read, mapped, implementation):
    table = jax.ShapeDtypeStruct((4096, 128), np.float32)

    def loss(table, mapped):
        rows = jax.vmap(lambda own: read(table, own, implementation=implementation))(mapped)
        return (rows**2).sum()

    compiled = jax.jit(jax.value_and_grad(loss)).lower(table, mapped).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * table.size * 4


@over(named("index_add", "masked_scatter", "gather_segment_sum", "segment_softmax"))
def test_one_bad_element_raises(case):
    pairs = zip(case.arguments("raise"), case.arguments("drop"), strict=True)
    with raises_bad_input():
        jax.vmap(case.bound())(*map(np.stack, pairs)).block_until_ready()


@over(named("index_add", "masked_scatter", "masked_select", "gather_segment_sum", "at-max"))
def test_an_empty_batch(case):
    empty = [array[None][:0] for array in case.inputs()]
    found = jax.jit(jax.vmap(case.with_gradients(case.bound())))(*empty)
    assert_close(found, [array[None][:0] for array in case.expected(*case.inputs())])


def test_a_mapped_ref():
    ref = jax.new_ref(np.zeros((2, 3), np.float32))
    jax.vmap(lambda row, index: mo.index_fill_(row, 0, index, 1))(ref, np.array([[0], [2]]))
    assert ref[...].tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@over(
    named("gather_segment_sum-heads", "gather_segment_reduce-amax", "Segments-amin", "at-mask-get")
)
def test_two_orders_of_derivative_by_a_table_that_nested_maps_share(case, implementation):
    table, *others = case.arguments("drop")
    axes = (None, *[0] * len(others))
    problems, (_, *stacked) = mapped_arguments(case, axes, "drop")
    function = case.bound("drop", implementation)

    def mapped(table):
        twice = [np.stack([array, array[::-1]]) for array in stacked]
        return (jax.vmap(jax.vmap(function, axes), axes)(table, *twice) ** 3).sum() / 2

    def looped(table):
        return sum((case.bound("drop")(table, *own[1:]) ** 3).sum() for own in problems)

    def derivatives(loss):
        def steepness(table):
            gradient = jax.grad(loss)(table)
            return (gradient**2).sum(), gradient

        return jax.jit(jax.vmap(jax.grad(steepness, has_aux=True)))(np.stack([table, -table]) / 4)

    assert_close(derivatives(mapped), derivatives(looped), 1e-4)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("method", ["set", "add", "max"])
@pytest.mark.parametrize(("size", "count"), [(40, 9000), (9000, 300)])
def test_large_updates_of_an_x_that_is_mapped_along_any_axis(size, count, method, implementation):
    random = np.random.default_rng(0)
    x = random.integers(-9, 9, (3, 2, size, 20)).astype(np.float32)
    ids = np.sort(random.integers(size, size=(3, count)))
    new = random.integers(-9, 9, (3, 2, count, 10)).astype(np.float32)

    def update(x, ids, new):
        return getattr(mo.at(x)[:, ids, ::-2], method)(new, implementation=implementation)

    for own in (ids, random.permuted(ids, axis=1)):
        expected = np.stack([update(*arrays) for arrays in zip(x, own, new, strict=True)])
        for axis in (1, 2, 3):
            found = jax.vmap(update, (axis, 0, 0))(np.moveaxis(x, 0, axis), own, new)
            assert np.array_equal(found, expected)
