"""Scatters and gathers that are large and varied enough to reach every strategy.

Values are small integers, or powers of two for products, so results are exact in any order.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_cases import ids, reaching, recorded_plans, runs_cuda_kernels, same_at_every_level

import jax_maskops as mo

OPTIONS = {"implementation": "ffi", "mode": "drop"}
UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.fmax, "amin": np.fmin}
NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "amax": -np.inf, "amin": np.inf}


class Problem(NamedTuple):
    x_shape: tuple
    indices: tuple
    targets: np.ndarray  # each update's cell in the flattened x, or -1
    write: Callable  # (x, updates, reduce, include_self, *indices)
    read: Callable  # (x, *indices)


def cells_of(shape):
    return np.arange(np.prod(shape)).reshape(shape)


def elements(rng, shape, dim, index_shape, spread="even"):
    index = ids(rng, index_shape, shape[dim], spread)
    kept, points = (index >= 0) & (index < shape[dim]), list(np.indices(index_shape, sparse=True))
    points[dim] = index * kept

    def write(x, updates, reduce, include_self, index):
        return mo.put_along_axis(
            x,
            index,
            updates,
            dim,
            reduce,
            include_self,
            False,
            wrap_negative_indices=False,
            **OPTIONS,
        )

    targets = np.where(kept, np.ravel_multi_index(points, shape), -1)
    return Problem(shape, (index,), targets, write, lambda x, i: mo.gather(x, dim, i, **OPTIONS))


def rows(rng, shape, dim, count, spread="even"):
    index = ids(rng, count, shape[dim], spread)
    kept = (index >= 0) & (index < shape[dim])
    targets = np.take(cells_of(shape), index * kept, dim)
    targets[(slice(None),) * dim + (~kept,)] = -1

    def write(x, updates, reduce, include_self, index):
        if reduce == "assign":
            return mo.index_copy(x, dim, index, updates, **OPTIONS)
        return mo.index_reduce(x, dim, index, updates, reduce, include_self=include_self, **OPTIONS)

    return Problem(
        shape, (index,), targets, write, lambda x, i: mo.index_select(x, dim, i, **OPTIONS)
    )


def indexed(rng, shape, *items):
    """A tuple among the items is the shape of a random index array."""
    arrays = {
        axis: rng.integers(-shape[axis], shape[axis], item, np.int32)
        for axis, item in enumerate(items)
        if isinstance(item, tuple)
    }

    def index(indices):
        return tuple({**dict(enumerate(items)), **dict(zip(arrays, indices, strict=True))}.values())

    def write(x, updates, reduce, include_self, *indices):
        method = {"assign": "set", "sum": "add", "prod": "multiply", "amax": "max"}[reduce]
        return getattr(mo.at(x)[index(indices)], method)(updates, **OPTIONS)

    targets = cells_of(shape)[index(arrays.values())]
    read = lambda x, *indices: mo.at(x)[index(indices)].get(**OPTIONS)  # noqa: E731
    return Problem(shape, tuple(arrays.values()), targets, write, read)


ALL, BACK = slice(None), slice(None, None, -1)
# Each problem has its strategies for the kinds of scatter in `KINDS`, by their initials.
STRATEGIES = {
    name[0].upper(): name for name in ("direct", "tables", "runs", "sort", "last writers")
}
KINDS = ("overwrite", "in place", "half precision", "wide accumulators")
PROBLEMS = {
    "one cell": ("DRRR", elements, (1,), 0, (200_001,)),
    "few cells": ("DTTT", elements, (100,), 0, (300_001,)),
    "as many cells": ("DTTT", elements, (150_001,), 0, (310_007,)),
    "sorted": ("DRTT", elements, (20_011,), 0, (200_003,), "sorted"),
    "sorted, many cells": ("DRRR", elements, (2_200_003,), 0, (300_007,), "sorted"),
    "many cells": ("DDSS", elements, (2_200_003,), 0, (130_003,)),
    "many cells, one hot": ("DDSS", elements, (2_200_003,), 0, (135_007,), "hot"),
    "sparse": ("DDSS", elements, (1_000_003,), 0, (5_003,)),
    "sparse clusters": ("DDSS", elements, (1_000_003,), 0, (5_003,), "clustered"),
    "along rows": ("DDTT", elements, (301, 500), 1, (301, 777)),
    "along long rows": ("DTTT", elements, (3, 50), 1, (2, 150_001)),
    "along sorted rows": ("DRTT", elements, (5, 3_001), 1, (5, 30_011), "sorted"),
    "along columns": ("DDTT", elements, (500, 131), 0, (2_003, 129)),
    "along many columns": ("DTTT", elements, (300, 641), 0, (503, 641)),
    "along tall columns": ("DDTT", elements, (70_001, 5), 0, (60_013, 5)),
    "along a middle axis": ("DDTT", elements, (7, 40, 67), 1, (6, 1_100, 65)),
    "short axes": ("DDTT", elements, (9_001, 5, 3), 1, (9_001, 7, 2)),
    "short axes, sparse": ("DDSS", elements, (41, 13, 900, 3), 2, (41, 12, 5, 3)),
    "short axes, shared index": ("DDTT", indexed, (401, 9, 8, 7), ALL, BACK, (5, 1), (4,)),
    "short axes of rows": ("DDTT", indexed, (401, 9, 8, 7), ALL, (7, 1), (1, 5), BACK),
    "rows of 3": ("DTTT", rows, (50_021, 3), 0, 110_003),
    "rows of 3, repeated": ("LTTT", rows, (15_013, 3), 0, 110_003),
    "rows of 3, as many": ("DDTT", rows, (150_001, 3), 0, 100_003, "hot"),
    "rows of 16, few": ("LTTT", rows, (11, 16), 0, 20_011),
    "rows of 65": ("DDSS", rows, (9_001, 65), 0, 5_003),
    "rows of 65, repeated": ("LSSS", rows, (33_013, 65), 0, 66_029),
    "rows of 33, sorted": ("LRRR", rows, (1_009, 33), 0, 10_007, "sorted"),
    "rows of 65, sorted": ("DRRR", rows, (9_001, 65), 0, 5_003, "sorted"),
    "rows of 65, two sorted runs": ("DDSS", rows, (9_001, 65), 0, 5_004, "two runs"),
    "rows of 64, one hot": ("DDSS", rows, (9_001, 64), 0, 8_009, "hot"),
    "rows of 7, one hot": ("LTTT", rows, (3_001, 7), 0, 140_009, "hot"),
    "rows of 1025, a last tile of one column": ("LTTT", rows, (20, 1_025), 0, 401),
    "rows of 200": ("DDSS", rows, (3_001, 200), 0, 2_003),
    "narrow rows, sparse": ("DDSS", rows, (300_007, 5), 0, 30_011),
    "rows, sparse": ("DDSS", rows, (60_013, 17), 0, 1_201, "clustered"),
    "rows past the cache": ("DDTT", rows, (3, 100_003), 0, 5),
    "batched rows": ("LTTT", rows, (5, 300, 47), 1, 1_500),
    "batched sorted rows": ("LRRR", rows, (5, 100, 47), 1, 1_500, "sorted"),
    "columns": ("DDTT", rows, (400, 300), 1, 700),
    "strided": ("DDTT", indexed, (37, 200, 131), ALL, (150,), slice(1, None, 2)),
    "strided, repeated": ("LTTT", indexed, (50, 13), (50_021,), slice(1, None, 2)),
    "reversed": ("LTTT", indexed, (60, 70, 90), (1_300,), slice(60, 3, -20), BACK),
    "reversed, sparse": ("DDSS", indexed, (900, 70, 9), (100,), slice(60, 3, -20), BACK),
    "long reversed rows": ("DDTT", indexed, (7, 9_001), (11,), BACK),
    "two indices": ("DDTT", indexed, (700, 900), (250_007,), (250_007,)),
    "outer indices": ("LTTT", indexed, (30, 9, 40), (200, 1), BACK, (170,)),
    "windows alone": ("DDTT", indexed, (601, 1_003), slice(5, None, 2), slice(-2, 7, -1)),
}
every_problem = pytest.mark.parametrize("name", PROBLEMS)


def build(name):
    rng, (_, kind, *arguments) = np.random.default_rng(0), PROBLEMS[name]
    return rng, kind(rng, *arguments)


def as_planned(name, *kinds):
    return reaching(*(STRATEGIES[PROBLEMS[name][0][KINDS.index(kind)]] for kind in kinds))


def draw(rng, shape, reduce, dtype):
    if reduce != "prod":
        return rng.integers(-8, 9, shape).astype(dtype)
    values = rng.choice([1, -1], shape)
    values.flat[rng.integers(values.size, size=9)] = [2, 2, 2, 2, 4, 4, 0, 0, 0]
    return values.astype(dtype)


def flat(problem, x, updates):
    """x, and the targets and values of the updates that are in range."""
    kept = problem.targets >= 0
    values = np.broadcast_to(updates, kept.shape)[kept]
    return x.ravel().astype(np.float64), problem.targets[kept], values.astype(np.float64)


def expected(problem, x, updates, reduce, include_self=True):
    out, targets, values = flat(problem, x, updates)
    if reduce == "assign":
        out[targets] = values
    else:
        if not include_self:
            out[targets] = NEUTRAL[reduce]
        UFUNCS[reduce].at(out, targets, values)
    if reduce == "mean":
        out /= np.maximum(np.bincount(targets, minlength=out.size) + include_self, 1)
    return (np.floor(out).astype(np.int64) if x.dtype.kind == "i" else out).astype(x.dtype)


# reduce, include_self and dtype, with their kind
VARIANTS = {
    ("assign", True, "int8"): "overwrite",
    ("sum", True, "float32"): "in place",
    ("sum", True, "int32"): "in place",
    ("amax", True, "float32"): "in place",
    ("sum", True, "bfloat16"): "half precision",
    ("prod", True, "float16"): "half precision",
    ("amin", False, "bfloat16"): "half precision",
    ("mean", False, "float32"): "wide accumulators",
    ("mean", True, "int32"): "wide accumulators",
}


def check_reduction(problem, rng, reduce, include_self, dtype):
    x, updates = (draw(rng, s, reduce, dtype) for s in (problem.x_shape, problem.targets.shape))

    def write(x, updates, *indices):
        return problem.write(x, updates, reduce, include_self, *indices)

    got = same_at_every_level(write, x, updates, *problem.indices).ravel()
    wanted = expected(problem, x, updates, reduce, include_self)
    close = np.isclose(*(a.astype(np.float32) for a in (got, wanted)), 2e-7, 0)
    assert close.all(), (reduce, dtype, np.flatnonzero(~close)[:5])


@every_problem
def test_reductions(name):
    rng, problem = build(name)
    for (reduce, include_self, dtype), kind in VARIANTS.items():
        if PROBLEMS[name][1] is indexed and (reduce == "mean" or not include_self):
            continue  # `at` has neither
        with as_planned(name, kind):
            check_reduction(problem, rng, reduce, include_self, dtype)


@pytest.mark.parametrize(
    ("strategy", "kind", "arguments"),
    [
        ("tables", rows, ((2, 9_001), 0, 3)),
        ("tables", elements, ((2, 50), 1, (2, 9_001))),
        ("runs", rows, ((40, 8), 0, 3_001, "sorted")),
        ("runs", rows, ((4, 40), 0, 3_001, "sorted")),
        ("sort", rows, ((9_001, 5), 0, 1_500)),
    ],
    ids=["long rows", "long lines", "short runs", "long runs", "listed rows"],
)
def test_halves_are_widened_in_stages(strategy, kind, arguments):
    """Rows, lines and runs that are longer than a stage of 4,096 elements, and some that fit."""
    rng = np.random.default_rng(0)
    problem = kind(rng, *arguments)
    with reaching(strategy):
        check_reduction(problem, rng, "mean", False, "float16")
        check_reduction(problem, rng, "prod", True, "bfloat16")
        check_ties(problem, rng, "float16", 1e-3)


@pytest.mark.parametrize("shape", [(9_001, 1), (301, 300)])
@pytest.mark.parametrize(
    ("variant", "strategy"),
    [
        (("sum", True, "bfloat16"), "tables"),
        (("prod", True, "float16"), "tables"),
        (("sum", False, "bfloat16"), "sort"),
        (("mean", True, "float16"), "sort"),
    ],
)
def test_single_halves_keep_a_table_ten_times_their_number(variant, strategy, shape):
    rng = np.random.default_rng(0)
    problem = elements(rng, (10 * shape[0], shape[1]), 0, shape)
    with reaching(strategy):
        check_reduction(problem, rng, *variant)


def random_problem(rng):
    """Sizes spread over several orders of magnitude, for the plans between the named ones."""

    def size(most):
        return int(max(most, 1) ** rng.random())

    width = size(300) if rng.random() < 0.7 else 1
    batch = size(20) if rng.random() < 0.3 else 1
    shape = (batch, size(2e6 / batch / width) + 50, width)
    count = size(300) * 1_000 // batch // width + 1
    spread = rng.choice(["even", "hot", "clustered", "sorted"])
    if rng.random() < 0.5:
        return rows(rng, shape, 1, count, spread)
    return elements(rng, shape, 1, (batch, count, width), spread)


def test_random_problems():
    rng = np.random.default_rng(int(os.environ.get("JAX_MASKOPS_TEST_SEED", "0")))
    with recorded_plans() as plans:
        for _ in range(24):
            problem = random_problem(rng)
            for variant in VARIANTS:
                check_reduction(problem, rng, *variant)
    reached = {plan["strategy"] for plan in plans}
    assert runs_cuda_kernels() or reached >= {"direct", "tables", "runs", "sort"}


@pytest.mark.parametrize(
    ("name", "strategy", "fields"),
    [
        ("few cells", "tables", {"pieces": 8, "first_piece_in_place": 1, "guards_long_sums": 1}),
        ("as many cells", "tables", {"pieces": 2, "tiles": 1, "copy_x": "in strategy"}),
        ("along many columns", "tables", {"pieces": 1, "tiles": 9, "guards_long_sums": 0}),
        ("along rows", "direct", {"tiles": 7, "copy_x": "with each tile"}),
        ("sorted", "runs", {"tiles": 1, "copy_x": "in strategy"}),
        ("batched sorted rows", "runs", {"tiles": 5, "copy_x": "with each tile"}),
        ("sparse", "direct", {"owners": 1, "copy_x": "first"}),
    ],
)
def test_details_of_the_plan_of_a_sum(name, strategy, fields):
    rng, problem = build(name)
    with reaching(strategy, **fields):
        check_reduction(problem, rng, "sum", True, "float32")


@every_problem
def test_gather_and_aliased_or_constant_operands(name):
    rng, problem = build(name)
    x, updates = (draw(rng, s, "sum", "float32") for s in (problem.x_shape, problem.targets.shape))

    def run(x, updates, *indices):
        return (
            problem.read(x, *indices),
            problem.write(x + 1, updates, "sum", True, *indices),
            problem.write(jnp.full_like(x, 3), updates, "assign", True, *indices),
            problem.write(x, jnp.full_like(updates, 2), "sum", True, *indices),
            problem.write(x, jnp.full_like(updates, 2), "assign", True, *indices),
        )

    with as_planned(name, "overwrite", "in place"):
        read, aliased, fresh, counted, filled = same_at_every_level(
            run, x, updates, *problem.indices
        )
    assert np.array_equal(read, x.ravel()[problem.targets] * (problem.targets >= 0))
    assert np.array_equal(aliased.ravel(), expected(problem, x + 1, updates, "sum"))
    assert np.array_equal(fresh.ravel(), expected(problem, np.full_like(x, 3), updates, "assign"))
    assert np.array_equal(counted.ravel(), expected(problem, x, 2, "sum"))
    assert np.array_equal(filled.ravel(), expected(problem, x, 2, "assign"))


def gradients(problem, rng, reduce, dtype="float32"):
    shapes = (problem.x_shape, problem.targets.shape)
    x, updates = (draw(rng, shape, reduce, dtype) for shape in shapes)
    cotangent = rng.integers(1, 9, x.shape).astype(dtype)

    def pull_back(x, updates, cotangent, *indices):
        return jax.vjp(lambda *a: problem.write(*a, reduce, True, *indices), x, updates)[1](
            cotangent
        )

    of_x, of_updates = same_at_every_level(pull_back, x, updates, cotangent, *problem.indices)
    assert not of_updates[problem.targets < 0].any()
    return (
        *flat(problem, x, updates),
        cotangent.ravel(),
        of_x.ravel(),
        of_updates[problem.targets >= 0],
    )


def check_ties(problem, rng, dtype="float32", tolerance=1e-6):
    x, targets, values, *found = gradients(problem, rng, "amax", dtype)
    cotangent, of_x, of_updates = (array.astype(np.float64) for array in found)
    best = x.copy()
    np.maximum.at(best, targets, values)
    tied = values == best[targets]
    share = cotangent / (np.bincount(targets, tied, x.size) + (x == best))
    assert np.allclose(of_x, share * (x == best), tolerance, 0)
    assert np.allclose(of_updates, share[targets] * tied, tolerance, 0)


@every_problem
def test_ties_share_the_gradient(name):
    rng, problem = build(name)
    with as_planned(name, "wide accumulators"):
        check_ties(problem, rng)


@every_problem
def test_each_factor_gets_the_product_of_the_others(name):
    rng, problem = build(name)
    with as_planned(name, "in place"):
        x, targets, values, cotangent, of_x, of_updates = gradients(problem, rng, "prod")
    nonzero, product = np.where(values == 0, 1, values), np.ones_like(x)
    np.multiply.at(product, targets, nonzero)
    zeros = np.bincount(targets, values == 0, x.size)
    others = product[targets] / nonzero * (zeros[targets] == (values == 0))
    assert np.array_equal(of_x, cotangent * product * (zeros == 0))
    assert np.array_equal(of_updates, (cotangent * x)[targets] * others)


@every_problem
def test_rounding_is_the_same_at_every_level(name):
    rng, problem = build(name)
    x = rng.standard_normal(problem.x_shape, np.float32)
    updates = rng.standard_normal(problem.targets.shape, np.float32)
    write = lambda x, u, *indices: problem.write(x, u, "sum", True, *indices)  # noqa: E731
    with as_planned(name, "in place"):
        got = same_at_every_level(write, x, updates, *problem.indices)
    assert np.allclose(got.ravel(), expected(problem, x, updates, "sum"), 1e-4, 1e-3)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64", "complex128"])
def test_row_widths_around_vector_edges(dtype):
    rng = np.random.default_rng(1)
    problems = [
        rows(rng, (5, width), 0, 9)
        for width in (*range(1, 10), 15, 16, 17, 31, 33, 63, 64, 65, 129)
    ]
    data = [
        [rng.integers(0, 9, s).astype(dtype) for s in (p.x_shape, p.targets.shape)]
        for p in problems
    ]

    def run(data):
        return [
            (
                p.read(x, *p.indices),
                *(p.write(x, u, r, True, *p.indices) for r in ("assign", "sum")),
            )
            for p, (x, u) in zip(problems, data, strict=True)
        ]

    with jax.enable_x64(True), reaching("direct", *["tables"] * (dtype == "bfloat16")):
        results = same_at_every_level(run, data)
    for problem, (x, updates), (read, *written) in zip(problems, data, results, strict=True):
        assert np.array_equal(read, x.ravel()[problem.targets] * (problem.targets >= 0))
        for got, reduce in zip(written, ("assign", "sum"), strict=True):
            assert np.array_equal(got.ravel(), expected(problem, x.real, updates.real, reduce))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@jax.enable_x64(True)
def test_every_narrow_width_under_ids_that_are_read_as_they_are(dtype):
    rng = np.random.default_rng(2)
    index = rng.integers(300, size=601, dtype=np.int32)
    reductions = ("assign", "sum", "amin", "mean")
    for width in range(2, 17):
        targets = cells_of((400, width))[index]
        problem = rows(rng, (400, width), 0, len(index))._replace(targets=targets)
        x, updates = (draw(rng, shape, "sum", dtype) for shape in ((400, width), targets.shape))

        def run(x, updates, index, write=problem.write):
            filled = mo.index_fill(x, 0, index, 9, **OPTIONS)
            return filled, *(write(x, updates, reduce, True, index) for reduce in reductions)

        with reaching("direct", "tables"):
            filled, *written = same_at_every_level(run, x, updates, index)
        assert np.array_equal(filled.ravel(), expected(problem, x, np.asarray(9), "assign"))
        for got, reduce in zip(written, reductions, strict=True):
            wanted = expected(problem, x, updates, reduce)
            assert np.allclose(*(a.ravel().astype(float) for a in (got, wanted)), 2e-7, 0), reduce


def test_more_axes_than_a_call_has_room_for_on_its_stack():
    rng = np.random.default_rng(0)
    problem = indexed(rng, (3,) * 9, (2,), (2,), (2,), *[slice(None, None, -2)] * 6)
    x, updates = (draw(rng, s, "sum", "float32") for s in (problem.x_shape, problem.targets.shape))
    written = problem.write(x, updates, "sum", True, *problem.indices)
    assert np.array_equal(written.ravel(), expected(problem, x, updates, "sum"))
    assert np.array_equal(problem.read(x, *problem.indices), x.ravel()[problem.targets])


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_one_bad_index_is_found_anywhere(dtype):
    x, index = jnp.zeros(100), np.full(600_001, 99, dtype)
    with jax.enable_x64(True):
        read = lambda index: mo.index_select(x, 0, index, implementation="ffi")  # noqa: E731
        assert not same_at_every_level(read, index).any()
        for place, bad in [(0, 100), (63, 127), (300_000, 100), (-1, np.iinfo(dtype).max)]:
            spoilt = index.copy()
            spoilt[place] = bad
            with pytest.raises(Exception, match=f"index {bad} is out of range"):
                read(spoilt).block_until_ready()


@pytest.mark.parametrize(("edges", "width"), [(2_048, 64), (2_049, 64), (70_001, 1), (3, 70_001)])
def test_integer_message_passing(edges, width):
    rng = np.random.default_rng(2)
    senders, receivers, weights = rng.integers(0, 5, (3, edges), np.int32)
    data, wanted = draw(rng, (5, width), "sum", "int32"), np.zeros((5, width), np.int32)
    np.add.at(wanted, receivers, weights[:, None] * data[senders])
    got = mo.gather_segment_sum(data, senders, receivers, 4, weights=weights, **OPTIONS)
    assert np.array_equal(got, wanted[:4])


@pytest.mark.parametrize("reduce", ["assign", "sum", "amax"])
@pytest.mark.parametrize("width", [8, 16, 31, 63])
@pytest.mark.parametrize(("cells", "is_cached"), [(400, True), (20_000, False)])
def test_rows_in_the_cache_and_beyond_it(cells, is_cached, width, reduce):
    rng = np.random.default_rng(0)
    problem = rows(rng, (cells, width), 0, 700)
    index = problem.indices[0] % cells  # a block with a bad index takes another loop
    problem = problem._replace(targets=cells_of(problem.x_shape)[index])
    x, updates = (draw(rng, (count, width), reduce, np.float32) for count in (cells, 700))
    with reaching("direct", is_cached=is_cached):
        found = np.asarray(problem.write(x, updates, reduce, True, index))
    np.testing.assert_array_equal(found.ravel(), expected(problem, x, updates, reduce))


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name.startswith("short axes")])
def test_short_axes_follow_a_pattern(name):
    rng, problem = build(name)
    with reaching("direct", has_short_axes=True):
        check_reduction(problem, rng, "sum", True, "float32")


def test_a_bad_index_among_short_axes_raises():
    x, index = np.zeros((2_001, 5, 3), np.float32), np.zeros((2_001, 7, 3), np.int32)
    index[1_500, 3, 1] = 5
    with pytest.raises(Exception, match="index 5 is out of range"):
        mo.scatter_add(x, 1, index, np.float32(index)).block_until_ready()
    with pytest.raises(Exception, match="index 5 is out of range"):
        mo.gather(x, 1, index).block_until_ready()


@pytest.mark.parametrize(
    ("count", "width", "strategy"),
    [(100_000, 1, "direct"), (120_000, 1, "tables"), (4_000, 64, "direct"), (6_000, 64, "tables")],
)
def test_a_small_job_is_not_cut_up_for_threads(count, width, strategy):
    rng = np.random.default_rng(0)
    with reaching(strategy, tiles=1):
        check_reduction(rows(rng, (50, width), 0, count), rng, "sum", True, "float32")


@pytest.mark.parametrize(("count", "strategy"), [(64, "direct"), (65, "runs")])
def test_the_order_of_a_few_ids_is_not_looked_at(count, strategy):
    rng = np.random.default_rng(0)
    with reaching(strategy):
        check_reduction(rows(rng, (900, 9, 3), 1, count, "sorted"), rng, "sum", True, "float32")
