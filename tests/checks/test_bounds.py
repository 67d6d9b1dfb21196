"""The bounds that let a check be left out hold for every input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.mlir import ir

from jax_maskops._lowering.bounds import Analysis

BYTES = np.arange(256)
STEPS = [
    *(jnp.add, jnp.subtract, jnp.multiply, jnp.minimum, jnp.maximum, jnp.bitwise_and),
    *(jnp.remainder, jnp.floor_divide, lax.rem, lax.div),
    lambda a, b: jnp.where(a < b, a, b + 1),
    lambda a, b: jnp.where(a != b, b, a),
    lambda a, b: ((a >= b) & (a > 3)).astype(a.dtype),
    lambda a, b: lax.clamp(b, a, b + 9),
    lambda a, b: (a.astype(np.int32) * 3).astype(a.dtype),
    lambda a, b: a.astype(np.uint8).astype(np.int32).clip(max=100).astype(a.dtype),
    lambda a, b: a.astype(bool).astype(a.dtype),
    lambda a, b: jnp.concatenate([a[:100], b[100:]]),
    lambda a, b: lax.pad(a[1:], b[0], [(1, 0, 0)]),
    lambda a, b: lax.sort((a, b))[1],
    lambda a, b: a[b],
    lambda a, b: jnp.argmin(jnp.stack([a, b, a + 1]), 0).astype(a.dtype),
    lambda a, b: jnp.stack([a, b]).sum(0, a.dtype),
    # It looks like a modulo, but takes the sign from another element.
    lambda a, b: lax.select((r := lax.rem(a, b))[::-1] < 0, r + b, r),
]


def expressions(seed, x):
    rng = np.random.default_rng(seed)
    made = [x, x[::-1]]
    for _ in range(120):
        a, b = (made[at] for at in rng.integers(len(made), size=2))
        b = jnp.full_like(x, rng.integers(-3, 20).astype(x.dtype)) if rng.random() < 0.6 else b
        made.append(STEPS[rng.integers(len(STEPS))](a, b))
    return made


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_stay_within_their_bounds(seed, dtype):
    x = BYTES.astype(dtype)
    lowered = jax.jit(lambda x: expressions(seed, x)).lower(x)
    module = lowered.compiler_ir()
    with module.context:
        functions = ir.SymbolTable(module.operation)
        returned = list(functions["main"].regions[0].blocks[0])[-1].operands
        found = list(map(Analysis(functions).bounds, returned))
    for (low, high), values in zip(found, jax.device_get(lowered.compile()(x)), strict=True):
        assert low <= values.min() and values.max() <= high
    assert sum(high - low < 255 for low, high in found) > 20
