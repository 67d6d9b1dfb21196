"""Prints jax_maskops, the best plain JAX, torch and the memory floor, side by side."""

import argparse
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax

from benchmarks import report, sweep, workloads
from benchmarks.timing import Result, measure


def named(options: argparse.Namespace) -> Iterator[Result]:
    for workload in workloads.workloads(options.scale):
        if re.search(options.only, workload.name):
            result = measure(workload.name, workload.build(), workload.interface, options.seconds)
            result.target = workload.target
            yield result


def swept(options: argparse.Namespace) -> Iterator[Result]:
    for number in range(options.cases):
        case = sweep.Case(options.sweep, number, int(options.most_elements))
        if not re.search(options.only, case.name):
            continue
        with jax.enable_x64(case.dtype.itemsize == 8):
            problem = case.build()
            result = measure(case.name, problem, case.interface, options.seconds / 20)
            if report.loses(result.plain, result.ours, 1.1):  # time it again before believing it
                result = measure(case.name, problem, case.interface, options.seconds)
        jax.clear_caches()
        yield result


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for case names")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each contender")
    parser.add_argument("--scale", type=int, default=1, help="multiplies sizes given in k or M")
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups into this image file")
    parser.add_argument("--sweep", type=int, metavar="SEED", help="random cases, worst first")
    parser.add_argument("--cases", type=int, default=100, help="how many the sweep draws")
    parser.add_argument("--most-elements", type=float, default=1e8, help="in a swept array")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # torch's, about beta functions

    results = []
    for result in named(options) if options.sweep is None else swept(options):
        results.append(result)
        if sys.stderr.isatty():
            print(f"\r\x1b[K{result.name}", end="\r", file=sys.stderr)
    if options.sweep is not None:
        results.sort(key=lambda result: report.against_plain(result) or float("inf"))
    print(report.HEADER, *map(report.row, results), "", report.summary(results), sep="\n")
    if options.chart:
        report.draw(results, options.chart)


if __name__ == "__main__":
    main()
