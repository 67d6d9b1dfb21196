"""Whether a primitive runs as a kernel or as plain JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jax_maskops._lowering.backends import BACKENDS, warn_of_plain_jax, why_no_cuda
from jax_maskops._lowering.site import Site
from jax_maskops._primitives.routing import cpu, cuda
from jax_maskops._primitives.routing.machines import has_cpu_kernels, why_no_kernel

if TYPE_CHECKING:
    from jax_maskops._primitives.kernel import Kernel


def uses_kernel(kernel: Kernel, site: Site) -> bool:
    name, implementation = kernel.name, kernel.implementation
    if name == "check":  # its plain form is a host callback, which JAX cannot cache or export
        return not why_no_kernel(site)
    if implementation == "xla":
        return False
    if site.platform in BACKENDS and not BACKENDS[site.platform].has(name):
        return False  # a fusion that this back end leaves to the primitive's composed form
    if reason := why_no_kernel(site):
        if implementation == "ffi":
            raise NotImplementedError(
                f"jax_maskops: implementation='ffi' has no {reason}; "
                "pass implementation=None or 'xla'"
            )
        if site.platform == "cuda" and why_no_cuda() and name not in cuda.LEFT_TO_XLA:
            warn_of_plain_jax(reason)
        return False
    if implementation == "ffi":
        return True
    if site.partitioned:  # XLA would gather a kernel's operands, but it can partition plain code
        return False
    return (cuda if BACKENDS[site.platform].is_cuda else cpu).prefers_kernel(kernel, site)


def can_check_itself(kernel: Kernel, site: Site) -> bool:
    """Whether the call is to a kernel on one CPU, where it may raise a check's error."""
    if site.mesh is not None or not has_cpu_kernels(site):
        return False
    return all(0 not in result.shape for result in site.results) and uses_kernel(kernel, site)
