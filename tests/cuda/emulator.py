"""A pytest plugin that runs any test on the CUDA kernels' source in place of the CPU kernels.

PYTHONPATH=tests/cuda pytest -p emulator --shim <build directory of tests/cuda/shim> ...
"""

import ctypes
import importlib.machinery
import importlib.util

import pytest

from jax_maskops import _cpu
from jax_maskops._lowering import backends


class Controls(ctypes.Structure):
    """As shim::Controls."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("seed", "calls_to_fail", "waits", "sorts", "operations", "work")
    ]


def pytest_addoption(parser):
    parser.addoption("--shim", required=True, help="the directory of the emulated _cuda module")


def pytest_configure(config):
    spec = importlib.machinery.PathFinder.find_spec("_cuda", [config.getoption("shim")])
    if spec is None:
        raise pytest.UsageError(f"no _cuda module in {config.getoption('shim')}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Calls then take a GPU's routes too.
    backends.BACKENDS["cpu"] = backends.register(module, "maskops_emulated_", "cpu")
    _cpu.levels = lambda: [_cpu.level()]  # no test need repeat itself for each instruction set


@pytest.fixture
def shim():
    library = ctypes.CDLL(backends.BACKENDS["cpu"].module.__file__)
    controls = Controls.in_dll(library, "maskops_shim")
    yield controls
    controls.seed = controls.calls_to_fail = 0
