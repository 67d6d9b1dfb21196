"""Which kernels there are for a site."""

from jax_maskops import _dtypes
from jax_maskops._lowering.backends import BACKENDS, why_no_cuda
from jax_maskops._lowering.site import Site, Typed


def why_no_kernel(site: Site) -> str | None:
    """Which kernels are missing, in words that complete "it has no ..."."""
    if site.platform == "cuda" and why_no_cuda():
        return f"kernels for CUDA in this installation: {why_no_cuda()}"
    if site.platform not in BACKENDS:
        return "kernels for this platform"
    if any(_dtypes.is_packed(operand.dtype) for operand in site.operands):
        return "kernels for types narrower than a byte"
    arrays: list[Typed] = [*site.operands, *site.results]
    is_static = all(isinstance(size, int) for array in arrays for size in array.shape)
    return None if is_static else "kernels for symbolic shapes"


def has_cpu_kernels(site: Site) -> bool:
    return not why_no_kernel(site) and not BACKENDS[site.platform].is_cuda


def has_cuda_kernels(site: Site) -> bool:
    return not why_no_kernel(site) and BACKENDS[site.platform].is_cuda
