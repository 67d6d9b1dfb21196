"""Programs on tables, time series and events."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import data
from benchmarks.data import Rng
from benchmarks.problems import Problem
from benchmarks.programs.ops import program, weights, written_over_ops


@program("z-scores within groups")
def z_scores(rng: Rng, rows: int = 300_000, groups: int = 2500) -> Problem:
    def scores(ops: Any, table: Array, group: Array) -> Array:
        mean, spread = ops.segment_mean(table, group, groups), ops.segment_std(table, group, groups)
        centred = table - ops.index_select(mean, 0, group)
        return centred / ops.index_select(spread + 0.1, 0, group)

    arrays = data.values(rng, (rows, 6)), data.indices(rng, (rows,), groups)
    return written_over_ops(scores, *arrays, split=[0, 1])


@program("high, low and volume of price bars")
def price_bars(rng: Rng, trades: int = 800_000, bars: int = 20_000) -> Problem:
    def summary(ops: Any, price: Array, size: Array, bar: Array) -> Any:
        extremes = ops.segment_max(price, bar, bars), ops.segment_min(price, bar, bars)
        return *extremes, ops.bincount(bar, price * size, length=bars)

    floats = (data.values(rng, (trades,)) for _ in range(2))
    bar = np.sort(np.arange(trades, dtype=np.int32) % bars)
    return written_over_ops(summary, *floats, bar, split=[0, 1, 2])


@program("filter, join and sum by region")
def filtered_join(rng: Rng, orders: int = 600_000, customers: int = 50_000) -> Problem:
    def revenue(ops: Any, amount: Array, customer: Array, region: Array) -> Array:
        (kept,) = ops.nonzero(amount > 0.4, size=orders // 2, as_tuple=True, fill_value=0)
        regions = ops.index_select(region, 0, ops.index_select(customer, 0, kept))
        return ops.segment_sum(ops.index_select(amount, 0, kept), regions, 200)

    ids = data.indices(rng, (orders,), customers), data.indices(rng, (customers,), 200)
    return written_over_ops(revenue, rng.random(orders, np.float32) / 2, *ids)


@program("matrix completion, gradient")
def completion(rng: Rng, users: int = 30_000, items: int = 8000, ratings: int = 200_000) -> Problem:
    def gradient(ops: Any, p: Array, q: Array, stars: Array, user: Array, item: Array) -> Any:
        def loss(p: Array, q: Array) -> Array:
            return jnp.sum((ops.edge_dot(p, user, q, item) - stars) ** 2)

        return jax.grad(loss, (0, 1))(p, q)

    floats = (data.values(rng, shape) for shape in ((users, 24), (items, 24), (ratings,)))
    ids = data.indices(rng, (ratings,), users), data.indices(rng, (ratings,), items, "zipf")
    return written_over_ops(gradient, *floats, *ids, split=[2, 3, 4])


@program("Cox model with tied times, gradient")
def cox_model(rng: Rng, patients: int = 200_000, times: int = 3000) -> Problem:
    def gradient(ops: Any, beta: Array, covariates: Array, time: Array, died: Array) -> Array:
        def loss(beta: Array) -> Array:
            risk = (covariates @ beta)[:, 0]
            at_risk = jnp.cumsum(ops.segment_sum(jnp.exp(risk), time, times)[::-1])[::-1]
            terms = risk - ops.index_select(jnp.log(at_risk + 1), 0, time)
            return -ops.masked_fill(terms, ~died, 0).sum()

        return jax.grad(loss)(beta)

    floats = weights(rng, 10, 1), data.values(rng, (patients, 10))
    events = data.indices(rng, (patients,), times), data.mask(rng, (patients,), 0.3)
    return written_over_ops(gradient, *floats, *events, split=[1, 2, 3])


@program("episodes unrolled from their lengths")
def episodes(rng: Rng, count: int = 6000, steps: int = 240_000) -> Problem:
    def advantages(ops: Any, rewards: Array, lengths: Array, context: Array) -> Array:
        episode = ops.repeat_interleave(jnp.arange(count), lengths, 0, output_size=steps)
        baseline = ops.index_select(ops.segment_mean(rewards, episode, count), 0, episode)
        return (rewards - baseline)[:, None] * ops.index_select(context, 0, episode)

    lengths = rng.multinomial(steps, np.full(count, 1 / count)).astype(np.int32)
    arrays = data.values(rng, (steps,)), lengths, data.values(rng, (count, 5))
    return written_over_ops(advantages, *arrays)


@program("voxel grid of camera events")
def camera_events(rng: Rng, events: int = 500_000, height: int = 260, width: int = 346) -> Problem:
    def grid(ops: Any, time: Array, sign: Array, row: Array, column: Array) -> Array:
        early = time.astype(jnp.int32)
        late = time - early
        voxels = ops.at(jnp.zeros((6, height, width)))[early, row, column].add(sign * (1 - late))
        return ops.at(voxels)[early + 1, row, column].add(sign * late)

    floats = np.sort(rng.random(events, np.float32)) * 4.99, data.values(rng, (events,))
    places = (data.indices(rng, (events,), size) for size in (height, width))
    return written_over_ops(grid, *floats, *places, split=[0, 1, 2, 3])


@program("missing values from each sensor's mean")
def imputation(rng: Rng, readings: int = 60_000, sensors: int = 400) -> Problem:
    def filled(ops: Any, table: Array, missing: Array, sensor: Array) -> Array:
        totals = ops.segment_sum(ops.masked_fill(table, missing, 0), sensor, sensors)
        counts = ops.segment_sum((~missing).astype(jnp.int32), sensor, sensors)
        return jnp.where(missing, ops.index_select(totals / (counts + 1), 0, sensor), table)

    table, missing = data.values(rng, (readings, 20)), data.mask(rng, (readings, 20), 0.2)
    sensor = data.indices(rng, (readings,), sensors, "zipf")
    return written_over_ops(filled, table, missing, sensor, split=[0, 1, 2])


@program("bootstrap of group means, 48 draws")
def bootstrap(rng: Rng, rows: int = 20_000, groups: int = 50) -> Problem:
    def means(ops: Any, values: Array, group: Array, draws: Array) -> Array:
        def resampled(draw: Array) -> Array:
            drawn = (ops.index_select(column, 0, draw) for column in (values, group))
            return ops.segment_mean(*drawn, groups)

        return jax.vmap(resampled)(draws)

    ids = data.indices(rng, (rows,), groups), data.indices(rng, (48, rows), rows)
    return written_over_ops(means, data.values(rng, (rows,)), *ids, split=[2])


@program("counts of a topic model, 4 sweeps")
def topic_counts(rng: Rng, tokens: int = 80_000, words: int = 9000, texts: int = 1500) -> Problem:
    def fitted(ops: Any, by_word: Array, by_text: Array, word: Array, text: Array) -> Any:
        def sweep(_: int, counts: Any) -> Any:
            odds = ops.index_select(counts[0], 0, word) * ops.index_select(counts[1], 0, text)
            shares = odds / odds.sum(1, keepdims=True)
            return ops.segment_sum(shares, word, words) + 1, ops.segment_sum(shares, text, texts)

        return jax.lax.fori_loop(0, 4, sweep, (by_word, by_text))

    counts = (rng.random((rows, 20), np.float32) + 1 for rows in (words, texts))
    ids = data.indices(rng, (tokens,), words, "zipf"), data.indices(rng, (tokens,), texts, "sorted")
    return written_over_ops(fitted, *counts, *ids, split=[2, 3])
