"""What the tests of checks share."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

import jax_maskops as mo
from jax_maskops._primitives.routing import choice

RUN_TIME = (jax.errors.JaxRuntimeError, ValueError)
either_type = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
every_implementation = pytest.mark.parametrize("implementation", [None, "ffi", "xla"])


def like(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def count_checks(function, *arguments):
    """The calls that raise or record in the compiled program, kernels that do so included."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return len(re.findall(r'custom_call_target="maskops_.*has_side_effect=true', text))


def loop_depths_of_checks(function, *arguments):
    """For each check in the compiled program, how many loops are around it."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S))

    def depths(name, depth):
        for line in bodies[name].splitlines():
            yield from [depth] * bool(re.search('target="maskops_(check|record)"', line))
            for inner in set(re.findall(r"%([\w.-]+)", line.partition("),")[2])) & bodies.keys():
                yield from depths(inner, depth + (" while(" in line))

    return sorted(depths(list(bodies)[-1], 0))


def error_of(function, *arguments):
    """The message that running the function raises, or None."""
    try:
        jax.block_until_ready(function(*arguments))
    except (*RUN_TIME, mo.CheckError) as error:
        return str(error)
    return None


@pytest.fixture
def host_callback(monkeypatch):
    """Checks take the route of a platform that has no back end. Yields those that have."""
    uses_kernel, routed = choice.uses_kernel, []

    def without_checks(kernel, site):
        routed.extend([kernel] * (kernel.name == "check"))
        return kernel.name != "check" and uses_kernel(kernel, site)

    monkeypatch.setattr(choice, "uses_kernel", without_checks)
    jax.clear_caches()
    yield routed
    jax.clear_caches()
