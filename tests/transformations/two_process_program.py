"""One of two processes, with two devices each, that share a mesh over loopback."""

import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType
from transformation_cases import assert_close, named, raises_bad_input

import jax_maskops as mo


def assert_only_the_owner_of_a_bad_index_raises_under_checked(mesh):
    where = jax.NamedSharding(mesh, jax.P("p"))
    ids = jax.make_array_from_callback((4,), where, np.int32([0, 1, 1, 9]).__getitem__)
    totals, raised = [], False
    try:
        mo.checked(lambda: totals.append(mo.segment_sum(ids, ids, 2)))()
    except mo.CheckError:
        raised = True
    assert raised == (jax.process_index() == 1)
    assert np.asarray(totals[0]).tolist() == [0, 2]


def assert_kernels_sum_the_shards_of_both_processes(mesh):
    everywhere = np.arange(1 << 17, dtype=np.int32) >> 14
    where = jax.NamedSharding(mesh, jax.P("p"))
    ids = jax.make_array_from_callback(everywhere.shape, where, everywhere.__getitem__)
    compiled = jax.jit(lambda ids: mo.segment_sum(ids, ids, 8)).lower(ids).compile()
    assert "maskops_scatter" in compiled.as_text()
    assert np.asarray(compiled(ids)).tolist() == [n << 14 for n in range(8)]


def main(port, process):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    cases = named("scatter_add", "masked_scatter", "segment_softmax", "gather_segment_sum-heads")
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("p",), (kind,))

        def placed(case, mode, mesh=mesh):
            """Split along the first axis of those that start with a batch or the edges."""
            pairs = zip(case.inputs(mode), (case.result_axes, *case.axes), strict=True)
            return [
                jax.make_array_from_callback(
                    array.shape,
                    jax.NamedSharding(mesh, jax.P("p" if axes[0] in "be" else None)),
                    array.__getitem__,
                )
                for array, axes in pairs
            ]

        for case in cases:
            function = jax.jit(case.with_gradients(case.bound()))
            with raises_bad_input():  # the bad index is the second process's
                jax.block_until_ready(function(*placed(case, "drop")))
            found = process_allgather(function(*placed(case, "raise")), tiled=True)
            assert_close(found, jax.tree.map(np.asarray, case.expected(*case.inputs())))
        assert_only_the_owner_of_a_bad_index_raises_under_checked(mesh)
        assert_kernels_sum_the_shards_of_both_processes(mesh)
    print(f"process {jax.process_index()} of {jax.process_count()} agrees")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
