"""Prints versions and back ends, and checks each kernel against plain JAX on this machine."""

import argparse
import platform
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

import jax_maskops as mo
from jax_maskops import _cpu
from jax_maskops._lowering.backends import BACKENDS, local_devices, why_no_cuda

ROWS, WIDTH, SEGMENTS = 3001, 24, 7  # several blocks of work, and long segments


def _reduce(reduce: str, **fixed: Any) -> Callable:
    return lambda x, mask, ids, **options: mo.index_reduce(
        x[:SEGMENTS], 0, ids, x, reduce, **fixed, **options
    )


# Each takes (x, mask, ids) and options. With their gradients they run every kernel.
CASES: dict[str, Callable] = {
    "masked_fill": lambda x, mask, ids, **o: mo.masked_fill(x, mask, 2, **o),
    "masked_scatter": lambda x, mask, ids, **o: mo.masked_scatter(x, mask, x[::-1], **o),
    "masked_select": lambda x, mask, ids, **o: mo.masked_select(
        x, mask[:, :1], size=x.size - 9, **o
    ),
    "index_select": lambda x, mask, ids, **o: mo.index_select(x, 0, ids, **o),
    "index_copy": lambda x, mask, ids, **o: mo.index_copy(x[:SEGMENTS], 0, ids, x, **o),
    "scatter_add": lambda x, mask, ids, **o: mo.scatter_add(x[0], 0, ids, x[:, 0], **o),
    "index_reduce sum": _reduce("sum", deterministic=True),
    "index_reduce mean": _reduce("mean", include_self=False),
    "index_reduce prod": _reduce("prod"),
    "index_reduce amax": _reduce("amax"),
    "a long sum": lambda x, mask, ids, **o: mo.segment_sum(
        jnp.tile(x[:, :4], (22, 1)), jnp.tile(ids, 22), SEGMENTS, **o
    ),
    "segment_softmax": lambda x, mask, ids, **o: mo.segment_softmax(x, ids, SEGMENTS, **o),
    "gather_segment_sum": lambda x, mask, ids, **o: mo.gather_segment_sum(
        x, ids[::-1], ids, SEGMENTS, weights=x[:, 0], **o
    ),
    "gather_segment_reduce": lambda x, mask, ids, **o: mo.gather_segment_reduce(
        x, ids[::-1], mo.Segments(ids, SEGMENTS, **o), reduce="amax", weights=x[:, 0], **o
    ),
    "Segments": lambda x, mask, ids, **o: mo.segment_mean(x, mo.Segments(ids, SEGMENTS, **o), **o),
    "nonzero": lambda x, mask, ids, **o: x[:, :2] * mo.nonzero(mask[:, :1], size=len(x), **o),
}


def _inputs(device: Any) -> tuple[jax.Array, ...]:
    """Values of 1 and -1, whose sums and products are exact in any order."""
    rng = np.random.default_rng(0)
    x = rng.choice(np.array([-1, 1], np.float32), (ROWS, WIDTH))
    ids = rng.integers(0, SEGMENTS, ROWS, np.int32)
    return jax.device_put((x, rng.random(x.shape) < 0.5, ids), device)


def _agrees(case: Callable, device: Any) -> bool:
    def with_gradient(implementation: str | None, x: jax.Array, *others: jax.Array) -> Any:
        out, pull_back = jax.vjp(lambda x: case(x, *others, implementation=implementation), x)
        return out, pull_back(jnp.arange(out.size, dtype=out.dtype).reshape(out.shape) % 5)[0]

    run, inputs = jax.jit(with_gradient, static_argnums=0), _inputs(device)
    expected = run("xla", *inputs)
    routes = ["ffi"] if device.platform == "cpu" else ["ffi", None]  # some only assist XLA
    pairs = (pair for route in routes for pair in zip(run(route, *inputs), expected, strict=True))
    return all(np.allclose(ours, plain, 1e-4, 1e-6) for ours, plain in pairs)


def _raises(device: Any) -> bool:
    x, _, ids = _inputs(device)
    try:
        mo.index_select(x, 0, ids + ROWS - 1, implementation="ffi").block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        return "out of range" in str(error)
    return False


def _records(device: Any) -> bool:
    x, _, ids = _inputs(device)
    try:
        mo.checked(mo.index_select)(x, 0, ids + ROWS - 1)
    except mo.CheckError as error:
        return f"index {ROWS + SEGMENTS - 2} is" in str(error)
    return False


def _report(name: str, check: Callable[..., bool], *arguments: Any) -> bool:
    try:
        verdict = "ok" if check(*arguments) else "WRONG"
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        verdict = f"FAILED: {error}"
    print(f"  {name:22} {verdict}", flush=True)
    return verdict == "ok"


def _check(device: Any) -> bool:
    print(f"\n{device} ({device.device_kind})")
    # The bad index comes first, so the rest shows that the device is still usable.
    passed = [_report("a bad index raises", _raises, device), _report("checked", _records, device)]
    passed += [_report(name, _agrees, case, device) for name, case in CASES.items()]
    return all(passed)


def _one_device_of_each_kind(platform_name: str) -> list[Any]:
    devices = local_devices(platform_name)
    return list({device.device_kind: device for device in reversed(devices)}.values())


def main() -> int:
    argparse.ArgumentParser("python -m jax_maskops", description=__doc__).parse_args()
    print(
        f"jax_maskops {mo.__version__}, jax {jax.__version__}, jaxlib {jaxlib.__version__}, "
        f"numpy {np.__version__}, Python {platform.python_version()}"
    )
    print(f"JAX's default back end: {jax.default_backend()}")
    print(f"CPU kernels: {_cpu.level()} (available: {', '.join(_cpu.levels())})")
    if reason := why_no_cuda():
        print(f"CUDA kernels: {reason}")
    else:
        major, minor = divmod(BACKENDS["cuda"].module.runtime_version // 10, 100)
        unused = "" if local_devices("cuda") else "; unchecked, as JAX sees no GPU"
        print(f"CUDA kernels: built with CUDA {major}.{minor}{unused}")
    names = ["cpu"] if reason else BACKENDS
    passed = [_check(device) for name in names for device in _one_device_of_each_kind(name)]
    passed.append(not reason or "cuda" not in BACKENDS)  # built, but of no use here
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
