"""On a mesh a bad index leaves no device waiting, and a correct program never waits for a check."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_cases import count_checks, either_type, error_of
from compiled_programs import collectives
from jax import P, lax
from jax.sharding import AxisType

import jax_maskops as mo

TABLE = np.arange(7, dtype=np.float32)


def read(ids):
    return mo.index_select(TABLE, 0, ids)


def per_shard(function, **options):
    mesh = jax.make_mesh((4,), ("p",), (AxisType.Auto,))
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("p"), out_specs=P("p"), **options))


def test_every_device_raises_and_the_next_call_works():
    command = [sys.executable, Path(__file__).with_name("mesh_program.py")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.stdout == "every device raised\n", result.stderr[-4000:]


def in_branch(function, ids):
    return lax.cond(ids[0] > 1, function, lambda ids: ids * 0.0, ids)


def in_loop(function, ids):
    def step(state):
        return state[0] + 1, function(ids)

    return lax.while_loop(lambda state: state[0] < ids[0], step, (0 * ids[0], ids * 0.0))[1]


def scanned(function):
    def step(_, ids):
        return None, function(ids)

    return lambda ids: lax.scan(step, None, ids[None])[1][0]


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, scanned])
@pytest.mark.parametrize("parting", [in_branch, in_loop])
def test_code_that_is_also_used_where_shards_part_ways_does_not_make_them_meet(parting, wrap):
    """JAX may lower it once, for the use that every shard reaches."""
    shared = wrap(read)
    function = per_shard(lambda ids: shared(ids) + parting(shared, ids))
    assert len(collectives(function.lower(np.arange(4)).compile())) <= 1  # if JAX made a copy
    assert function(np.arange(4)).tolist()[2:] == [4, 6]


@pytest.mark.parametrize("parting", [in_branch, in_loop])
def test_a_shard_that_raises_alone_points_to_checked(parting, capfd):
    function = per_shard(lambda ids: parting(read, ids))
    assert "run the program under mo.checked" in error_of(function, np.array([0, 1, 9, 3]))
    assert "index 9 is out of range" in capfd.readouterr().err


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("parting", [in_branch, in_loop])
def test_under_checked_it_fails_safely(parting, check_vma):
    function = per_shard(lambda ids: ids + lax.psum(parting(read, ids), "p"), check_vma=check_vma)
    with pytest.raises(mo.CheckError, match=r"index 9 is out of range .* size 7$") as caught:
        mo.checked(function)(np.array([0, 0, 9, 3]))
    assert caught.value.result.tolist() == [3, 3, 12, 6]


def test_a_shard_map_inside_a_branch_of_another_shares_only_along_its_own_axis():
    inner = jax.shard_map(read, in_specs=P("q"), out_specs=P("q"), axis_names={"q"})
    outer = jax.shard_map(
        lambda ids: in_branch(inner, ids), in_specs=P("p"), out_specs=P("p"), axis_names={"p"}
    )
    with jax.set_mesh(jax.make_mesh((2, 2), ("p", "q"), (AxisType.Auto,) * 2)):
        assert jax.jit(outer)(np.arange(4)).tolist() == [0, 0, 2, 3]
        assert "index 9" in error_of(jax.jit(outer), np.array([0, 1, 2, 9]))


def look_up(ids):
    return mo.at(jnp.ones((7, 3)))[ids[:, 1:] * 1].get()


@pytest.mark.parametrize(
    ("kind", "spec"),
    [(AxisType.Auto, spec) for spec in (P(), P("p"), P(("p", "q")))]
    + [(AxisType.Explicit, spec) for spec in (P(), P("q"), P(("q", "p")))],
    ids=str,
)
def test_under_checked_a_check_needs_no_collective(kind, spec):
    @mo.checked
    def compiled(ids):
        return jax.jit(look_up).lower(ids).compile()

    with jax.set_mesh(jax.make_mesh((2, 2), ("p", "q"), (kind,) * 2)):
        ids = jax.device_put(np.zeros((8, 3), np.int32), spec)
        assert "maskops_record" in compiled(ids).as_text()
        assert "all-" not in compiled(ids).as_text() and not collectives(compiled(ids))
        with mo.options(mode="drop"):
            unchecked = compiled(ids).output_shardings
        assert compiled(ids).output_shardings == unchecked


@either_type
@pytest.mark.parametrize(
    ("shape", "spec"),
    [((8, 2), P("p")), ((6, 2), P("q")), ((3, 4), P(None, ("p", "q"))), ((1, 2), P(None, "p"))],
    ids=str,
)
def test_under_checked_every_position_is_seen_and_no_other(kind, shape, spec):
    step = mo.checked(jax.jit(lambda ids: mo.segment_sum(ids * 1.0, ids - 1, 3)))
    with jax.set_mesh(jax.make_mesh((2, 2), ("p", "q"), (kind,) * 2)):
        for at in np.ndindex(shape):
            ids = np.ones(shape, np.int32)
            assert error_of(step, jax.device_put(ids, spec)) is None
            ids[at] = 9
            assert "index 8 in segment_ids" in error_of(step, jax.device_put(ids, spec))


@pytest.mark.parametrize("spec", [None, P("p"), P("q"), P(("p", "q"))], ids=str)
@pytest.mark.parametrize("manual", [False, True])
def test_under_checked_on_a_mixed_mesh(manual, spec):
    function = read
    if manual:
        function = jax.shard_map(read, in_specs=P("p"), out_specs=P("p"), axis_names={"p"})
    kinds = (AxisType.Auto if manual else AxisType.Explicit, AxisType.Auto)
    with jax.set_mesh(jax.make_mesh((2, 2), ("p", "q"), kinds)):
        good, bad = np.arange(4), np.arange(4) * 3
        good, bad = jax.device_put((good, bad), spec) if spec else (good, bad)
        assert mo.checked(jax.jit(function))(good).tolist() == [0, 1, 2, 3]
        assert "index 9" in error_of(mo.checked(jax.jit(function)), bad)


def test_under_checked_with_shardings_but_no_current_mesh():
    where = jax.NamedSharding(jax.make_mesh((2, 2), ("p", "q"), (AxisType.Auto,) * 2), P("p"))
    step = mo.checked(jax.jit(read))
    assert step(jax.device_put(np.arange(4), where)).tolist() == [0, 1, 2, 3]
    assert "index 9" in error_of(step, jax.device_put(np.arange(4) * 3, where))


@either_type
def test_equal_checks_run_once(kind):
    def layers(x, ids):
        for _ in range(3):
            x = mo.segment_sum(mo.index_select(x, 0, ids), ids, 7)
        return x

    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        arguments = jax.device_put((np.ones((7, 2)), np.arange(8) % 7), (P(), P("p")))
        assert count_checks(layers, *arguments) == 1
        assert mo.checked(count_checks)(layers, *arguments) == 1


@either_type
def test_a_host_callback_on_a_mesh(kind, host_callback):
    with jax.set_mesh(jax.make_mesh((4,), ("p",), (kind,))):
        good, bad = jax.device_put((np.arange(4), np.arange(4) * 3), P("p"))
        for function in (jax.jit(read), mo.checked(jax.jit(read))):
            assert "index 9 is out of range" in error_of(function, bad)
            assert function(good).tolist() == [0, 1, 2, 3]
    assert host_callback
