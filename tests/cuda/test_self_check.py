"""python -m jax_maskops"""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp

import jax_maskops as mo
from jax_maskops import __main__ as self_check
from jax_maskops import _cpu


def test_it_reports_and_passes():
    run = subprocess.run([sys.executable, "-m", "jax_maskops"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for fact in (mo.__version__, jax.__version__, f"CPU kernels: {_cpu.level()}", "CUDA kernels"):
        assert fact in run.stdout
    for name in ("a bad index raises", *self_check.CASES):
        assert re.search(rf"{name} +ok", run.stdout)


def test_its_cases_run_every_kernel():
    def everything(x, *others):
        def total(x):
            cases = self_check.CASES.values()
            return sum(jnp.sum(case(x, *others, implementation="ffi") ** 2) for case in cases)

        return jax.value_and_grad(total)(x)

    program = jax.jit(everything).lower(*self_check._inputs(jax.devices("cpu")[0])).as_text()
    assert set(re.findall(r"custom_call @maskops_(\w+)", program)) | {"record"} == set(
        _cpu.handlers
    )


def test_a_wrong_kernel_fails_it(monkeypatch, capsys):
    cases = {"broken": lambda x, mask, ids, implementation: x + (implementation == "ffi")}
    monkeypatch.setattr(self_check, "CASES", cases)
    monkeypatch.setattr(sys, "argv", ["jax_maskops"])
    assert self_check.main() == 1
    assert re.search("broken +WRONG", capsys.readouterr().out)
