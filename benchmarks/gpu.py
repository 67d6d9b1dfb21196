"""Times jax_maskops beside plain JAX and torch on a GPU, and prints each row as it comes."""

import argparse
import contextlib
import functools
import re
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_maskops as mo
from benchmarks import interfaces, report, timing
from benchmarks.gpu_workloads import Workload, workloads
from benchmarks.interfaces import Runner

_PREPARED_TOGETHER = 16  # workloads that compile in parallel, while nothing is timed
_TURN, _TURNS = 0.008, 5  # seconds, and how many each contender gets
# XLA's two ways to repeat a scatter: a loop over the updates, and a sort.
_DETERMINISTIC_XLA = [
    {"xla_gpu_deterministic_ops": True, "xla_gpu_enable_scatter_determinism_expander": sorts}
    for sorts in (False, True)
]

HEADER = (
    "| case | ours | `checked` | `drop` | plain JAX | torch | vs JAX | `drop` vs JAX |\n|---"
    + "|---:" * 7
    + "|"
)

_torch_lock = threading.Lock()
_checked_lock = threading.Lock()  # overlapping calls compile programs that a lone one cannot use


def _runner(call: Callable, arrays: list[Any], donates: bool) -> Runner:
    state = [jax.tree.map(jnp.copy, arrays[0]) if donates else arrays[0], *arrays[1:]]

    def run() -> Any:
        result = call(*state)
        if donates:
            state[0] = result
        return result

    return run


@contextlib.contextmanager
def _torch_settings(workload: Workload) -> Iterator[None]:
    """They are global."""
    with _torch_lock:
        sys.modules["torch"].use_deterministic_algorithms(workload.deterministic)
        yield


def prepare(workload: Workload) -> dict[str, Runner]:
    """Compiled contenders that do not wait for their results. Peers must give our answer."""
    problem, interface = workload.build(np.random.default_rng(0)), workload.interface
    host = interfaces.arrays_for(problem, interface)
    arrays = jax.device_put(host)

    def jitted(function: Callable, **options: Any) -> Any:
        return interfaces.compiled(function, interface, **options)

    def ours(mode: str) -> Any:
        function = functools.partial(problem.ours, mode=mode)
        return jitted(mo.options(deterministic=workload.deterministic)(function))

    calls = {"ours": ours("raise"), "drop": ours("drop")}
    if workload.name.startswith("program"):
        calls["checked"] = mo.checked(ours("raise"))
    given = dict.fromkeys(calls, interfaces.our_arrays(problem, arrays))
    for number, function in enumerate(problem.plain[:2]):
        for way, flags in enumerate(_DETERMINISTIC_XLA if workload.deterministic else [None]):
            calls[f"plain {number} {way}"] = jitted(function, compiler_options=flags)
    runners = {
        key: _runner(call, given.get(key, arrays), interface == "donated")
        for key, call in calls.items()
    }

    found = {}
    for key, runner in runners.items():
        with _checked_lock if key == "checked" else contextlib.nullcontext():
            found[key] = timing.samples(runner())
    if in_torch := interfaces.torch_runner(problem, interface, host, waits=False):
        with _torch_settings(workload):
            runners["torch"], found["torch"] = in_torch, timing.samples(in_torch())
    tolerance = timing.tolerance(jax.tree.leaves(host)[0].dtype)
    agrees = {key: timing.agree(found["ours"], found[key], tolerance) for key in runners}
    return {key: runner for key, runner in runners.items() if agrees[key]}


def _seconds_each(name: str, runner: Runner, calls: int) -> float:
    """Calls are queued back to back, as in a training loop, so a host wait shows its full cost."""
    start = time.perf_counter()
    for _ in range(calls):
        result = runner()
    sys.modules["torch"].cuda.synchronize() if name == "torch" else jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def measure(workload: Workload, runners: dict[str, Runner]) -> dict[str, float]:
    with _torch_settings(workload) if "torch" in runners else contextlib.nullcontext():
        first = {name: _seconds_each(name, runner, 1) for name, runner in runners.items()}
        best = dict(first)
        for _ in range(_TURNS):
            for name, runner in runners.items():
                if first[name] < 10 * _TURN:
                    calls = max(int(_TURN / best[name]), 3)
                    best[name] = min(best[name], _seconds_each(name, runner, calls))
    plain = [seconds for name, seconds in best.items() if name.startswith("plain")]
    return best | ({"plain": min(plain)} if plain else {})


def _speedup(times: dict[str, float], name: str) -> float | None:
    return times["plain"] / times[name] if "plain" in times and name in times else None


def row(name: str, times: dict[str, float]) -> str:
    columns = ("ours", "checked", "drop", "plain", "torch")
    ratios = (report.ratio(_speedup(times, own)) for own in ("ours", "drop"))
    return f"| {' | '.join([name, *(report.duration(times.get(c)) for c in columns), *ratios])} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for case names")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", UserWarning)  # torch's, about beta functions
    chosen, results = [w for w in workloads() if re.search(only, w.name)], []

    print(HEADER, flush=True)
    for first in range(0, len(chosen), _PREPARED_TOGETHER):
        batch = chosen[first : first + _PREPARED_TOGETHER]
        with ThreadPoolExecutor(len(batch)) as pool:
            prepared = list(pool.map(prepare, batch))
        for workload in batch:
            results.append((workload, measure(workload, prepared.pop(0))))
            print(row(workload.name, results[-1][1]), flush=True)

    print("\nGeometric means over plain JAX, without deterministic sums:")
    for title, are_programs in (("single calls", False), ("programs", True)):
        kept = [t for w, t in results if not w.deterministic and ("checked" in t) == are_programs]
        if kept := [times for times in kept if "plain" in times]:
            ours, drop = (
                statistics.geometric_mean(t["plain"] / t[own] for t in kept)
                for own in ("ours", "drop")
            )
            print(f"- {len(kept)} {title}: {ours:.2f}x, and {drop:.2f}x under `drop`")
    torch = getattr(sys.modules.get("torch"), "__version__", "absent")
    print(f"\njax {jax.__version__}, torch {torch}, {jax.devices()[0].device_kind}.")


if __name__ == "__main__":
    main()
