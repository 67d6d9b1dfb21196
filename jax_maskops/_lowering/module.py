"""State that lasts as long as the lowering of one module."""

from collections.abc import Callable
from typing import Any


def per_module[T](ctx: Any, kind: Callable[[Any], T]) -> T:
    """The module's one `kind(ctx.module_context)`."""
    cache = ctx.module_context.cached_primitive_lowerings
    if kind not in cache:
        cache[kind] = kind(ctx.module_context)
    return cache[kind]
