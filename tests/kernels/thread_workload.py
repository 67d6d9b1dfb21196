"""Run by test_threads.py: prints the pool's size and a digest of results computed concurrently."""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from kernel_cases import recorded_plans

import jax_maskops as mo

jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))


@jax.jit
@mo.options(implementation="ffi")
def work(values, ids):
    rows, row_ids, mask = values.reshape(-1, 32), ids[: values.size // 32], values > 0
    hot = jax.numpy.where(row_ids % 3 == 0, row_ids % 9_000, 7)
    by_hot = mo.Segments(hot, 9_000)
    return [
        mo.masked_scatter(values, mask, values),
        mo.masked_select(values, mask, size=values.size),
        mo.segment_sum(values, ids % 100, 100),
        mo.segment_sum(values.astype("bfloat16"), ids, 7_000_000),
        mo.segment_sum(rows, hot, 9_000),
        mo.segment_sum(values, jax.numpy.where(mask, ids, 7), 7_000_000),
        mo.segment_sum(values, jax.numpy.sort(ids % 100), 100),
        mo.segment_sum(values, jax.numpy.sort(ids % 50_000), 50_000),
        mo.gather_segment_sum(rows[:, :5], ids % 50, ids % 9_000, 9_000, weights=values),
        mo.segment_mean(values.reshape(-1, 4), ids[:100_000] % 90_000, 90_000),
        mo.segment_max(values, ids % 20_000, 3_000_000),
        mo.index_copy(rows[:500, :4], 0, ids[:100_000] % 500, values.reshape(-1, 4)),
        mo.segment_mean(rows, row_ids % 50, 50),
        mo.segment_prod(1 + values / 100, ids % 100, 100),
        mo.segment_softmax(values, ids % 100, 100),
        mo.scatter(values, 0, ids % values.size, values),
        *jax.vjp(
            lambda *a: mo.gather_segment_sum(a[0], hot, row_ids % 50, 50, weights=a[1]),
            rows,
            rows[:, 0],
        )[1](rows[:50]),
        mo.gather_segment_sum(rows, row_ids % 50, hot, 9_000, weights=rows[:, 0]),
        *jax.vjp(lambda x: mo.gather_segment_reduce(x, hot, hot % 50, 50, "amax"), rows)[1](
            rows[:50]
        ),
        mo.gather_segment_reduce(rows, row_ids % 50, by_hot, reduce="mean"),
        mo.segment_sum(rows, by_hot),
        mo.edge_dot(rows, hot, rows, row_ids % 50),
        *jax.tree.leaves(mo.Segments(ids % 100, 100)),
    ]


def digest(device):
    results = work(*jax.device_put((VALUES, IDS), device))
    return hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest()


def pool_size():
    return sum("XLAEigen" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))


VALUES = np.random.default_rng(0).standard_normal(400_000, np.float32)
IDS = np.random.default_rng(1).integers(0, 3_000_000, VALUES.size, np.int32)

if __name__ == "__main__":
    with recorded_plans() as plans:
        for device in jax.devices():
            digest(device)  # compiles
    assert len({plan["strategy"] for plan in plans}) == 6
    owned = {plan["strategy"] for plan in plans if plan["owners"] > 1}
    assert owned == ({"direct", "tables"} if int(os.environ["PJRT_NPROC"]) > 1 else set())
    with ThreadPoolExecutor(8) as threads:
        digests = set(threads.map(digest, jax.devices() * (16 // jax.device_count())))
    print(pool_size(), *digests)
