"""Results as a Markdown table, and as a chart."""

import platform
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import jax

from benchmarks.timing import Result, copy_bandwidth, dispatch_time
from jax_maskops import _cpu
from jax_maskops._lowering.routing import huge_page_mode

# A ratio beyond this is a peer copying all of x for a small update, and would swamp a mean.
_OUTLIER = 300
# Below this floor, a call mostly measures the framework's dispatch.
_DISPATCH = 30e-6
# From this ratio on, a case draws level with plain JAX.
_LEVEL = 0.95

HEADER = (
    "| case | ours | `drop` | plain JAX | torch | floor | vs JAX | vs fastest | target "
    "| compile | peak memory |\n|---" + "|---:" * 10 + "|"
)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.3g} us" if seconds < 995e-6 else f"{seconds * 1e3:.4g} ms"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def against_plain(result: Result) -> float | None:
    return result.plain and result.plain / result.ours


def loses(plain: float | None, ours: float, level: float = _LEVEL) -> bool:
    return plain is not None and plain / ours < level


def row(result: Result) -> str:
    times = (result.ours, result.unchecked, result.plain, result.torch, result.floor)
    missed = result.target and result.speedup and result.speedup < result.target
    cells = [
        result.name,
        *map(duration, times),
        ratio(against_plain(result)),
        ratio(result.speedup),
        f"{result.target}x{', missed' if missed else ''}" if result.target else "-",
        f"{result.compile_time * 1e3:.0f} ms",
        f"{result.peak_memory / 2**20:.1f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def summary(results: Sequence[Result]) -> str:
    def mean(ratios: Sequence[float | None]) -> str:
        known = [value for value in ratios if value and value < _OUTLIER]
        return ratio(statistics.geometric_mean(known) if known else None)

    torch = getattr(sys.modules.get("torch"), "__version__", "absent")

    def means(title: str, chosen: Sequence[Result]) -> str:
        fastest, plain = mean([r.speedup for r in chosen]), mean([against_plain(r) for r in chosen])
        return f"- {title}: {fastest} over the fastest peer, {plain} over plain JAX\n"

    large = [result for result in results if result.floor >= _DISPATCH]
    return (
        f"Geometric means, without ratios over {_OUTLIER}x:\n"
        + means(f"all {len(results)} cases", results)
        + means(f"the {len(large)} with a floor of {duration(_DISPATCH)} or more", large)
        + f"\nBelow {_LEVEL}x of plain JAX: {sum(loses(r.plain, r.ours) for r in results)} cases, "
        f"or {sum(loses(r.plain, r.unchecked) for r in results)} without the bounds check.\n"
        + f"\njax {jax.__version__}, torch {torch}, {jax.devices()[0].device_kind} "
        f"({platform.machine()}, {_cpu.level()}), huge pages: {huge_page_mode()}, "
        f"copy bandwidth {copy_bandwidth() / 1e9:.0f} GB/s, dispatch {duration(dispatch_time())}."
    )


def draw(results: Sequence[Result], path: Path) -> None:
    from matplotlib import pyplot

    ranked = sorted((result.speedup, result.name) for result in results if result.speedup)
    speedups, names = zip(*ranked, strict=True)
    figure, axes = pyplot.subplots(figsize=(8, 0.22 * len(names) + 1), layout="constrained")
    bars = axes.barh(names, [speedup - 1 for speedup in speedups], left=1, color="#3b78b5")
    for bar, speedup in zip(bars, speedups, strict=True):
        place = (max(speedup, 1) * 1.04, bar.get_center()[1])
        axes.text(*place, f"{speedup:.1f}x", fontsize=8, va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed-up over the faster of plain JAX and torch")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labelsize=8)
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
