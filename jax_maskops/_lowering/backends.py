"""The compiled kernels, by platform."""

import dataclasses
import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_maskops import _cpu

CUDA_INSTALL = "pip install . -C cmake.define.MASKOPS_CUDA=ON"


class Sort(NamedTuple):
    """A call of `order` on some of a kernel's operands, as in ffi/cuda/device.h."""

    first: int
    indices: int
    sizes: Sequence[int]
    wide: bool
    attributes: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Backend:
    prefix: str  # of its FFI targets' names
    module: Any

    @property
    def is_cuda(self) -> bool:
        return self.module is not _cpu

    def has(self, target: str) -> bool:
        return target in self.module.handlers

    def needs(
        self,
        target: str,
        operands: Sequence[Any],
        results: Sequence[Any],
        attributes: Mapping[str, Any],
    ) -> tuple[int, Sort | None]:
        """The bytes of scratch memory that a call must provide, and any sort that must precede it.

        CPU kernels see to both themselves.
        """
        if not self.is_cuda:
            return 0, None
        buffers = ([(a.dtype.name, a.shape) for a in arrays] for arrays in (operands, results))
        values = {name: np.asarray(value).tolist() for name, value in attributes.items()}
        workspace, sort = self.module.dry_runs[target](*buffers, values)
        return workspace, sort and Sort(*sort)


def register(module: Any, prefix: str, platform: str) -> Backend:
    for name, handler in module.handlers.items():
        if platform == "CUDA":
            handler = {"initialize": module.initialize, "execute": handler}
        jax.ffi.register_ffi_target(prefix + name, handler, platform=platform)
    return Backend(prefix, module)


def local_devices(platform: str) -> list[Any]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:  # JAX has no such back end here
        return []


@functools.cache
def why_no_cuda() -> str | None:
    """Why this process cannot run the CUDA kernels. Without a GPU it can still compile for one."""
    if "cuda" not in BACKENDS:
        return f"they are not built; with nvcc on PATH, run `{CUDA_INSTALL}` in the source tree"
    reason = BACKENDS["cuda"].module.why_unusable(
        [d.local_hardware_id for d in local_devices("cuda")]
    )
    advice = "build them with CUDAARCHS=native and a toolkit that the driver supports"
    return reason and f"{reason}; {advice}"


@functools.cache
def warn_of_plain_jax(reason: str) -> None:
    warnings.warn(
        f"jax_maskops runs as plain JAX here, with the same results, as it has no {reason}.",
        stacklevel=1,
    )


if level := os.environ.get("JAX_MASKOPS_CPU_LEVEL"):
    _cpu.set_level(level)

BACKENDS = {"cpu": register(_cpu, "maskops_", "cpu")}
if importlib.util.find_spec("jax_maskops._cuda"):
    BACKENDS["cuda"] = register(importlib.import_module("jax_maskops._cuda"), "maskops_", "CUDA")
