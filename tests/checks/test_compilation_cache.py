"""A program with checks or kernels on shards is in JAX's persistent cache for the next process."""

import os
import subprocess
import sys

PROGRAM = """
import jax, numpy as np, jax_maskops as mo
jax.config.update("jax_num_cpu_devices", 2)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
mesh = jax.make_mesh((2,), ("p",), (jax.sharding.AxisType.Auto,))
for implementation in (None, "xla"):
    for where in (jax.devices()[0], jax.NamedSharding(mesh, jax.P("p"))):
        ids = jax.device_put(np.array([0, 5]), where)
        read = jax.jit(lambda ids: mo.index_select(ids, 0, ids, implementation=implementation))
        for function in (read, mo.checked(read)):
            try:
                function(ids).block_until_ready()
            except (jax.errors.JaxRuntimeError, mo.CheckError) as error:
                events.append("raised" if "index 5 is out of range" in str(error) else "")
ids = jax.device_put(np.zeros(1 << 17, np.int32), where)
divided = jax.jit(lambda ids: mo.segment_max(ids, ids, 2)).lower(ids).compile()
assert "maskops_scatter" in divided.as_text()
print(*map(events.count, ["raised", "compile_requests_use_cache", "cache_hits"]))
"""


def test_with_either_implementation_on_a_mesh_and_under_checked(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }

    def run():
        command = [sys.executable, "-c", PROGRAM]
        return map(int, subprocess.check_output(command, env=environment, timeout=600).split())

    raised, requests, hits = run()
    assert raised == 8 and hits < requests
    assert list(run()) == [8, requests, requests]
