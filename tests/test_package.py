"""Importing the package, and the order of its layers."""

import ast
import os
import subprocess
import sys
from pathlib import Path

from jax_maskops import _cpu

LAYERS = ["_shapes", "_plain", "_lowering", "_primitives", "_gradients", "_ops"]


def run(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_an_old_jax_gets_a_clear_message():
    result = run("import jaxlib.version as v; v.__version__ = '0.9.2'; import jax_maskops")
    needs = f"ImportError: jax_maskops needs jaxlib {_cpu.jaxlib_version} or later, but 0.9.2"
    assert needs in result.stderr


def test_the_environment_forces_an_instruction_set():
    code = "from jax_maskops import _cpu; print(_cpu.level())"
    assert run(code, JAX_MASKOPS_CPU_LEVEL="baseline").stdout == "baseline\n"
    assert "'mmx' is not one this processor runs" in run(code, JAX_MASKOPS_CPU_LEVEL="mmx").stderr


def test_imports_run_one_way_and_stay_out_of_private_jax():
    package = Path(__file__).parent.parent / "jax_maskops"
    for rank, layer in enumerate(LAYERS):
        above = [f"jax_maskops.{name}" for name in LAYERS[rank + 1 :]]
        imported = [
            f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
            for path in (package / layer).rglob("*.py")
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
        assert imported
        assert [name for name in imported if name.startswith((*above, "jax._src"))] == []
