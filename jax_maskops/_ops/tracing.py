"""What JAX is doing with the code that is running now."""

import jax
from jax.extend.core import find_top_trace
from jax.extend.source_info_util import current_name_stack

with jax.core.eval_context():
    _EVALUATION = type(find_top_trace(()))


def is_transformed() -> bool:
    """Whether it runs under any transformation."""
    return type(find_top_trace(())) is not _EVALUATION


def is_bare() -> bool:
    """Whether it runs under no transformation and in no named scope."""
    return type(find_top_trace(())) is _EVALUATION and not current_name_stack().stack


def is_staged() -> bool:
    """Whether it becomes part of a larger program, as under jit or scan but not grad or vmap."""
    trace = find_top_trace(())
    while trace is not None and type(trace).__name__ != "DynamicJaxprTrace":
        trace = getattr(trace, "parent_trace", None)
    return trace is not None
