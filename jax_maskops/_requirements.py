"""Refuses a jaxlib older than the kernels, as registering one would break its CPU client."""

import jaxlib.version

from jax_maskops import _cpu


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3]]


if _release(jaxlib.version.__version__) < _release(_cpu.jaxlib_version):
    raise ImportError(
        f"jax_maskops needs jaxlib {_cpu.jaxlib_version} or later, but "
        f"{jaxlib.version.__version__} is installed. Upgrade with: pip install --upgrade jax"
    )
