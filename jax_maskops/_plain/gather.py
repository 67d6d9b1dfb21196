"""A gather in plain JAX."""

import dataclasses
from collections.abc import Sequence

from jax import Array, lax

from jax_maskops._plain.addressing import ALL, Addressing
from jax_maskops._shapes.layout import Layout, Window


def gather(layout: Layout, x: Array, indices: Sequence[Array], checked: bool) -> Array:
    """XLA fuses slices of x into the gather, where strided windows would need arrays of indices."""
    targets = list(layout.targets)
    for axis, (follows, start, step, size) in layout.windows.items():
        if isinstance(size, int) and isinstance(start, int) and isinstance(x.shape[axis], int):
            targets[axis] = Window(follows)
            last = start + step * (size - 1)
            low, high = (start, last) if step > 0 else (last, start)
            x = lax.slice_in_dim(x, low, high + 1, abs(step), axis)
            x = lax.rev(x, [axis]) if step < 0 else x
    layout = dataclasses.replace(layout, targets=tuple(targets))
    return Addressing(layout, x.shape, indices, ALL).gather(x, checked)
