"""The mean, amax and amin of messages, differentiable.

Each tangent is a sum of messages over a count, and that sum has derivatives of every order.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._primitives.graph import Edges, PropagateReduce, batch_shape, edge_counts
from jax_maskops._primitives.kernel import ByName, sharded_like


def reduce_messages(kernel: PropagateReduce, *operands: Array) -> Array:
    """`kernel(*operands)` with its derivatives."""
    return dataclasses.replace(kernel, rule=_rule)(*operands)


def _rule(
    kernel: PropagateReduce,
    tangents: ByName,
    token: Array,
    senders: Array,
    weights: Array,
    fill: Array,
    *others: Array,
) -> tuple[list[Array], Array]:
    counting = dataclasses.replace(kernel, count_ties=kernel.reduce != "mean")
    results = counting.bind(token, senders, weights, fill, *others)
    like, wide = jax.typeof(results[0]), _dtypes.arithmetic(senders.dtype)
    edges, one = Edges.of(others), np.ones((), wide)
    counts = edge_counts(kernel, kernel.receivers, token, lax.stop_gradient(senders), edges)
    if counting.count_ties:
        edges = edges._replace(ties=lax.stop_gradient((senders, weights, results[0])))
        divisors = results[1].astype(wide)
    else:
        divisors = jnp.where(counts == 0, one, counts)

    def total(senders: Array, weights: Array) -> Array:
        shape = (*batch_shape([senders, weights, *edges.operands]), kernel.receivers)
        return kernel.sum_to(shape, token, senders.astype(wide), weights, edges) / divisors

    terms = []
    if "senders" in tangents:
        terms.append(total(tangents["senders"], weights))
    if "weights" in tangents:
        terms.append(total(senders, tangents["weights"]))
    if "fill" in tangents:
        terms.append(jnp.where(counts == 0, tangents["fill"].astype(wide), 0 * one))
    terms = [sharded_like(jnp.broadcast_to(term, like.shape), like) for term in terms]
    return results[: 1 + kernel.count_ties], sum(terms[1:], terms[0]).astype(senders.dtype)
