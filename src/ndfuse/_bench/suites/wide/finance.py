"""Finance: option prices, risk measures and trading signals."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()


@suite.case(lambda data: [data.normal(data.size)], size=10_000_019, dtype=np.float64)
def monte_carlo_option(xp: Namespace, draws: Array) -> Array:
    final = 100 * xp.exp(0.05 - 0.5 * 0.2**2 + 0.2 * draws)
    payoff = math.exp(-0.05) * xp.maximum(final - 105, 0.0)
    return payoff.mean(), xp.std(payoff) / math.sqrt(draws.shape[0])


@suite.case(lambda data: [data.normal(data.rows(252), 252)], size=5_040_000, dtype=np.float64)
def asian_barrier_option(xp: Namespace, draws: Array) -> Array:
    step = 1 / 252
    paths = 100 * xp.exp(xp.cumsum(0.03 * step + 0.2 * math.sqrt(step) * draws, axis=1))
    payoff = xp.maximum(paths.mean(axis=1) - 100, 0.0)
    return xp.where(xp.any(paths < 80, axis=1), 0.0, payoff).mean()


@suite.case(
    lambda data: [*data.uniform(80, 120, 2, data.rows(25), 1), np.arange(-24.0, 25, 2)],
    size=50_025,
    dtype=np.float64,
)
def american_put(xp: Namespace, spot: Array, strike: Array, moves: Array) -> Array:
    steps = moves.shape[0] - 1
    rise, discount = math.exp(0.25 / math.sqrt(steps)), math.exp(-0.04 / steps)
    chance = (1 / discount - 1 / rise) / (rise - 1 / rise)
    prices = spot * rise**moves
    value = xp.maximum(strike - prices, 0.0)
    for _ in range(steps):
        prices = prices[:, :-1] * rise
        held = discount * (chance * value[:, 1:] + (1 - chance) * value[:, :-1])
        value = xp.maximum(held, strike - prices)
    return value[:, 0]


@suite.case(lambda data: [data.normal(2, 12, data.rows(24))], size=4_800_024, dtype=np.float64)
def heston_paths(xp: Namespace, draws: Array) -> Array:
    step = 1 / 12
    price, variance = 100 * xp.ones_like(draws[0, 0]), 0.04 * xp.ones_like(draws[0, 0])
    for month in range(draws.shape[1]):
        shock = draws[0, month]
        other = -0.7 * shock + math.sqrt(1 - 0.7**2) * draws[1, month]
        root = xp.sqrt(variance * step)
        price = price * xp.exp((0.02 - variance / 2) * step + root * shock)
        variance = xp.maximum(variance + 2 * (0.04 - variance) * step + 0.3 * root * other, 0.0)
    return xp.maximum(price - 100, 0.0).mean()


@suite.case(
    lambda data: [data.uniform(1, 9, data.rows(30), 30), data.uniform(0.01, 0.08, data.rows(30))],
    size=600_000,
    dtype=np.float64,
)
def bond_duration(xp: Namespace, payments: Array, yields: Array) -> Array:
    years = xp.arange(1, 31, dtype=payments.dtype)
    values = payments / (1 + yields[:, None]) ** years
    price = values.sum(axis=1)
    return price, (values * years).sum(axis=1) / price


@suite.case(
    lambda data: [data.uniform(90, 110, 1261, data.rows(1261))], size=634_283, dtype=np.float64
)
def sortino_ratio(xp: Namespace, prices: Array) -> Array:
    returns = xp.log(prices[1:] / prices[:-1])
    downside = xp.sqrt(xp.mean(xp.where(returns < 0, returns**2, 0.0), axis=0))
    return math.sqrt(252) * returns.mean(axis=0) / downside


@suite.case(
    lambda data: [data.normal(data.rows(61), 61, scale=0.02), data.uniform(0, 1, 61)],
    size=6_100_000,
    dtype=np.float64,
)
def portfolio_risk(xp: Namespace, returns: Array, weights: Array) -> Array:
    losses = -((xp.exp(returns) - 1) * (weights / weights.sum())).sum(axis=1)
    limit = losses.mean() + 1.645 * xp.std(losses)
    tail = losses > limit
    blame = xp.where(tail[:, None], returns, 0.0).sum(axis=0) / tail.sum()
    return limit, xp.where(tail, losses, 0.0).sum() / tail.sum(), blame


@suite.case(
    lambda data: [data.normal(data.rows(700), 1), *data.uniform(0.1, 0.5, 3, 700)],
    size=7_000_700,
    dtype=np.float64,
)
def credit_losses(xp: Namespace, economy: Array, link: Array, depth: Array, owed: Array) -> Array:
    threshold = (-6 * depth - xp.sqrt(link) * economy) / xp.sqrt(1 - link)
    loss = (owed * 0.5 * (1 + xp.erf(threshold / math.sqrt(2)))).sum(axis=1)
    return loss.mean(), xp.sort(loss)[-loss.shape[0] // 20 :].mean()


@suite.case(
    lambda data: [data.normal(21, data.rows(21), scale=0.01)], size=10_563, dtype=np.float64
)
def garch_likelihood(xp: Namespace, returns: Array) -> Array:
    variance = xp.assign(xp.zeros_like(returns), 0, xp.var(returns, axis=0))
    for day in range(1, returns.shape[0]):
        forecast = 2e-6 + 0.08 * returns[day - 1] ** 2 + 0.9 * variance[day - 1]
        variance = xp.assign(variance, day, forecast)
    return -0.5 * (xp.log(2 * math.pi * variance) + returns**2 / variance).sum(axis=0)


@suite.case(lambda data: [data.uniform(-5, 5, data.size + 20)], size=100_003, dtype=np.float64)
def bollinger_bands(xp: Namespace, prices: Array) -> Array:
    def moving_mean(x: Array) -> Array:
        running = xp.concatenate([xp.zeros(1, dtype=x.dtype), xp.cumsum(x, axis=0)])
        return (running[20:] - running[:-20]) / 20

    mean = moving_mean(prices)
    width = 2 * xp.sqrt(moving_mean(prices**2) - mean**2)
    return mean - width, mean + width


@suite.case(
    lambda data: [data.normal(data.rows(126) + 21, 126, scale=0.01)],
    size=2_520_126,
    dtype=np.float64,
)
def momentum_strategy(xp: Namespace, returns: Array) -> Array:
    prices = xp.cumsum(returns, axis=0)
    signal = xp.sign(prices[20:-1] - prices[:-21])
    weights = signal / abs(signal).sum(axis=1, keepdims=True)
    costs = 1e-4 * abs(weights[1:] - weights[:-1]).sum(axis=1)
    daily = (weights * returns[21:]).sum(axis=1)[1:] - costs
    return daily, daily.mean() / xp.std(daily)


@suite.case(
    lambda data: [data.uniform(1, 2, data.rows(390), 390), data.integers(900, data.rows(390), 390)],
    size=1_170_000,
    dtype=np.float64,
)
def weighted_prices(xp: Namespace, price: Array, lots: Array) -> Array:
    volume = xp.astype(lots + 1, xp.float64)
    average = xp.cumsum(price * volume, axis=1) / xp.cumsum(volume, axis=1)
    return xp.max(abs(price / average - 1), axis=1), (price > average).sum(axis=1)
