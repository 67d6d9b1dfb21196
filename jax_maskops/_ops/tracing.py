"""What JAX is doing with the code that is running now."""

import jax
from jax.extend.core import find_top_trace

with jax.core.eval_context():
    _EVALUATION = type(find_top_trace(()))


def is_transformed() -> bool:
    """Whether it runs under any transformation."""
    return type(find_top_trace(())) is not _EVALUATION


def is_staged() -> bool:
    """Whether it becomes part of a larger program, as under jit or scan but not grad or vmap."""
    trace = find_top_trace(())
    while trace is not None and type(trace).__name__ != "DynamicJaxprTrace":
        trace = getattr(trace, "parent_trace", None)
    return trace is not None
