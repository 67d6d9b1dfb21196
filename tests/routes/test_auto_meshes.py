"""On an Auto mesh of CPU devices, large reductions run a kernel on each shard."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled_programs import collectives, kernels
from jax import P
from jax.sharding import AxisType

import jax_maskops as mo

ROWS, WIDTH, CELLS = 24_000, 4, 96
RNG = np.random.default_rng(0)
IDS = RNG.integers(CELLS - 8, size=ROWS, dtype=np.int32)  # the last cells get nothing
DATA = RNG.integers(-8, 8, (ROWS, WIDTH)).astype(np.float32)
TABLE = RNG.integers(-8, 8, (CELLS, WIDTH)).astype(np.float32)


def auto_mesh(*shape):
    devices = np.array(jax.devices()[: np.prod(shape)][::-1]).reshape(shape)
    return jax.sharding.Mesh(devices, ("p", "q")[: len(shape)], (AxisType.Auto,) * len(shape))


def run(function, arrays, specs, mesh=None, mode="drop"):
    """The compiled program, after comparing its result with that of one device."""
    mesh = mesh or auto_mesh(2, 2)
    placed = jax.device_put(arrays, [jax.NamedSharding(mesh, spec) for spec in specs])
    with mo.options(mode=mode):
        compiled = jax.jit(function).lower(*placed).compile()
        expected = jax.jit(function)(*arrays)
    for found, wanted in zip(*map(jax.tree.leaves, (compiled(*placed), expected)), strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(*(np.asarray(a, complex) for a in (found, wanted)), 1e-6)
    return compiled


def reduced(reduce, include_self=True):
    return lambda x, ids, new: mo.index_reduce(x, 0, ids, new, reduce, include_self=include_self)


BY_ROWS = P(), P("p"), P("p")
# name: (the specs of x, the ids and the updates; the shape that devices combine)
SPLITS = {
    "nothing": ((P(), P(), P()), None),
    "updates": (BY_ROWS, (CELLS, WIDTH)),
    "updates over both axes": ((P(), P(("q", "p")), P(("q", "p"))), (CELLS, WIDTH)),
    "updates but not their ids": ((P(), P(), P("q")), (CELLS, WIDTH)),
    "features": ((P(None, "p"), P(), P(None, "p")), None),
    "updates and features": ((P(None, "p"), P("q"), P("q", "p")), (CELLS, WIDTH // 2)),
    "rows of x": ((P("p"), P(), P()), None),
    "rows of x and updates": ((P("p"), P("p"), P("p")), (CELLS, WIDTH)),
}


@pytest.mark.parametrize("reduce", ["sum", "amax"])
@pytest.mark.parametrize("split", SPLITS)
def test_shards_share_only_their_totals(split, reduce):
    specs, shared = SPLITS[split]
    compiled = run(reduced(reduce), [TABLE, IDS, DATA], specs)
    assert kernels(compiled.as_text()) == ["scatter"]
    assert collectives(compiled) == ([("all-reduce", shared)] if shared else [])
    assert compiled.output_shardings.is_equivalent_to(compiled.input_shardings[0][0], 2)


@pytest.mark.parametrize(
    ("reduce", "dtype", "include_self"),
    [
        ("sum", jnp.bfloat16, True),
        ("sum", np.int8, False),
        ("sum", np.complex64, True),
        ("sum", bool, True),
        ("mean", np.float32, False),
        ("mean", np.float16, True),
        ("mean", np.int32, True),
        ("amin", jnp.bfloat16, False),
        ("amin", np.uint8, True),
    ],
)
def test_every_kind_of_reduction_on_three_devices(reduce, dtype, include_self):
    x, new = (np.int8(array).astype(dtype) for array in (TABLE, DATA))
    ids = np.where(np.arange(ROWS) % 7, IDS, -1)
    compiled = run(reduced(reduce, include_self), [x, ids, new], BY_ROWS, auto_mesh(3))
    assert "scatter" in kernels(compiled.as_text())


@pytest.mark.parametrize("reduce", ["sum", "amax", "amin"])
def test_a_nan_on_any_shard_arrives_and_other_cells_keep_their_bits(reduce):
    x, new = TABLE.copy(), DATA.copy()
    x[-1] = [-0.0, 1e-40, -1e-40, np.inf]
    new[np.arange(WIDTH) * ROWS // WIDTH, np.arange(WIDTH)] = np.nan
    compiled = run(reduced(reduce), [x, IDS, new], BY_ROWS, auto_mesh(4))
    found = np.asarray(compiled(x, IDS, new))
    assert kernels(compiled.as_text()) == ["scatter"]
    assert np.isnan(found).sum() == WIDTH and found[-1].tobytes() == x[-1].tobytes()


def test_a_broadcast_is_never_built():
    ids = np.tile(IDS, (8, 1))
    count = functools.partial(mo.scatter_add, np.zeros((8, CELLS), np.float32), 1, src=1)
    compiled = run(count, [ids], [P("p", "q")])
    assert collectives(compiled) == [("all-reduce", (4, CELLS))]
    assert compiled.memory_analysis().temp_size_in_bytes < 4096


@pytest.mark.parametrize("nodes", [P(), P("p"), P(None, "q")], ids=str)
def test_message_passing_and_its_gradients_build_no_messages(nodes):
    def gradients(x, weights, senders, receivers):
        def loss(x, weights):
            return mo.gather_segment_sum(x, senders, receivers, CELLS, weights=weights)[::2].sum()

        return jax.value_and_grad(loss, (0, 1))(x, weights)

    arrays = [np.tile(TABLE, 8), DATA[:, 0], IDS[::-1], IDS]
    compiled = run(gradients, arrays, [nodes, *[P("p")] * 3])
    assert sorted(kernels(compiled.as_text())) == ["edge_dot", "propagate", "propagate"]
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * ROWS * WIDTH


def test_in_a_loop_with_a_check():
    def steps(x, ids, new):
        return jax.lax.fori_loop(0, 3, lambda k, x: mo.index_add(x, 0, ids + k, new), x)

    compiled = run(steps, [TABLE, IDS, DATA], BY_ROWS, mode="raise")
    assert "scatter" in kernels(compiled.as_text())
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"index {CELLS} is out"):
        compiled(TABLE, IDS + 7, DATA).block_until_ready()


@pytest.mark.parametrize(
    ("function", "x", "new"),
    [
        (reduced("sum"), np.zeros((ROWS + 4, WIDTH), np.float32), DATA),
        (reduced("sum"), np.tile(TABLE, 4), np.tile(DATA, 4)),
        (reduced("sum"), TABLE[:, :2], DATA[:, :2]),
        (lambda x, ids, new: mo.at(x)[jnp.tile(ids, 4)].max(new.ravel()), DATA[:, 0], DATA),
        (reduced("prod"), TABLE, np.sign(DATA)),
        (lambda x, ids, new: mo.index_add(x, 0, ids[1:], new[1:]), TABLE, DATA),
        (lambda x, ids, new: mo.at(x)[ids, 1:].add(new[:, 1:]), TABLE, DATA),
        (mo.options(implementation="xla")(reduced("sum")), TABLE, DATA),
    ],
    ids=[
        "large x",
        "wide rows",
        "few",
        "maxima",
        "product",
        "uneven",
        "part of a row",
        "on request",
    ],
)
def test_what_is_left_to_xla(function, x, new):
    assert not kernels(run(function, [x, IDS, new], BY_ROWS).as_text())


def test_an_export_is_plain_stablehlo():
    with jax.set_mesh(auto_mesh(4)), mo.options(mode="drop"):
        placed = jax.device_put([TABLE, IDS, DATA], list(BY_ROWS))
        function = jax.jit(reduced("sum"))
        found = jax.export.export(function)(*placed).call(*placed)
        np.testing.assert_array_equal(found, function(*placed))
