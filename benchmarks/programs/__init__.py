"""Whole programs, each written once over a set of operations: ours, or hand-written jnp."""

from benchmarks.programs import (
    estimation,
    fragments,
    graphs,
    language,
    repeated,
    retrieval,
    science,
    sequences,
    serving,
    simulation,
    solvers,
    spatial,
    tables,
    vision,
)
from benchmarks.programs.ops import PROGRAMS

__all__ = [
    "PROGRAMS",
    "estimation",
    "fragments",
    "graphs",
    "language",
    "repeated",
    "retrieval",
    "science",
    "sequences",
    "serving",
    "simulation",
    "solvers",
    "spatial",
    "tables",
    "vision",
]
