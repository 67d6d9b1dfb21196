"""The benchmark compares like with like. Nothing here depends on a time."""

import dataclasses

import jax
import numpy as np
import pytest

from benchmarks import problems, sweep, timing


@pytest.fixture(autouse=True)
def no_floor(monkeypatch):
    monkeypatch.setattr(timing, "copy_bandwidth", lambda: 1e9)
    monkeypatch.setattr(timing, "dispatch_time", lambda: 0)


@pytest.mark.parametrize("number", range(8))
def test_plain_jax_agrees_on_swept_cases(number):
    case = sweep.Case(0, number, 300)
    with jax.enable_x64(case.dtype.itemsize == 8):
        result = timing.measure(case.name, case.build(), case.interface, 0)
    assert result.plain is not None, case.name


def test_a_peer_with_another_answer_is_left_out():
    problem = problems.index_select(np.arange(5.0, dtype=np.float32), 0, np.int32([3, 1]))
    wrong = dataclasses.replace(problem, plain=[lambda x, i: x[i] + 1], torch=None)
    assert timing.measure("wrong", wrong, "jit", 0).plain is None
