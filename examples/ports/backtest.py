"""A momentum strategy's backtest on simulated prices, with its risk and a bootstrap.

This is a NumPy program. Only its import was changed.
"""

import io
import math

import ndfuse as np

YEAR = 252


def simulate_prices(state, days, assets):
    """Correlated, heavy-tailed returns in two sectors, with some listings that start late."""
    half = assets // 2
    inside, between = np.full((half, half), 0.5), np.full((half, half), 0.15)
    correlation = np.block([[inside, between], [between.T, inside]])
    np.fill_diagonal(correlation, 1.0)
    volatility = state.uniform(0.15, 0.45, assets) / np.sqrt(YEAR)
    shocks = state.standard_t(5, size=(days, assets)) @ np.linalg.cholesky(correlation).T
    drift = state.randn(assets) * 2e-4
    prices = 100 * np.exp(np.cumsum(drift + volatility * shocks, axis=0))
    listed = np.where(state.rand(assets) < 0.2, state.randint(0, days // 4, assets), 0)
    prices[np.less.outer(np.arange(days), listed)] = np.nan
    return prices


def through_csv(prices):
    """Round the prices as a vendor's file would."""
    file = io.StringIO()
    names = ",".join(f"S{i}" for i in range(prices.shape[1]))
    table = np.column_stack([np.arange(len(prices)), prices])
    np.savetxt(file, table, fmt="%.4f", delimiter=",", header="day," + names, comments="")
    file.seek(0)
    return np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(1, table.shape[1]))


def rolling_mean(x, window):
    total = np.nancumsum(x, axis=0)
    total[window:] = total[window:] - total[:-window]
    return total / np.minimum(np.arange(1, len(x) + 1), window)[:, np.newaxis]


def rank(row):
    ranks = np.empty(row.size)
    ranks[row.argsort(kind="stable")] = np.arange(row.size)
    return ranks / (row.size - 1) - 0.5


def max_drawdown(returns):
    wealth = np.multiply.accumulate(1 + returns, axis=-1)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=-1)).max(axis=-1)


@np.vectorize
def normal_cdf(z):
    return 0.5 * math.erfc(-z / math.sqrt(2))


def put_price(spot, strike, volatility, years):
    spread = volatility * np.sqrt(years)
    d = np.log(spot / strike) / spread + spread / 2
    return strike * normal_cdf(spread - d) - spot * normal_cdf(-d)


def internal_rate(flows):
    roots = np.roots(flows[::-1])
    real = roots[np.isreal(roots) & (roots.real > 0)].real
    rates = 1 / real - 1
    return rates.item(np.argmin(np.abs(rates)))


def main(days=10 * YEAR, assets=60, resamples=2000):
    old = np.seterr(divide="ignore", invalid="ignore")
    state = np.random.RandomState(42)
    prices = through_csv(simulate_prices(state, days, assets))
    returns = np.diff(prices, axis=0, prepend=prices[:1]) / np.roll(prices, 1, axis=0)
    traded = ~np.isnan(returns)
    returns[~traded] = 0

    risk = np.sqrt(rolling_mean(returns**2, 60))
    signal = np.divide(rolling_mean(returns, 120), risk, out=np.zeros_like(risk), where=risk > 0)
    months = np.arange(0, days, 21)
    weights = np.apply_along_axis(rank, 1, signal[months]) * traded[months]
    weights /= np.abs(weights).sum(axis=1, keepdims=True)
    held = np.repeat(weights, np.diff(np.append(months, days)), axis=0)
    costs = 5e-4 * np.abs(np.diff(held, axis=0)).sum(1)
    daily = np.einsum("ta,ta->t", held[:-1], returns[1:]) - costs

    monthly = np.expm1(np.add.reduceat(np.log1p(daily), months[months < daily.size]))
    sectors = np.zeros(2)
    np.add.at(sectors, np.arange(assets) // (assets // 2), (held[:-1] * returns[1:]).sum(0))
    value_at_risk = np.percentile(daily, 5)
    shortfall = daily.mean(where=daily <= value_at_risk)
    sharpe = daily.mean() / daily.std(ddof=1) * np.sqrt(YEAR)

    samples = state.choice(daily, size=(resamples, daily.size))
    drawdowns = max_drawdown(samples)
    grades = np.digitize(drawdowns, np.quantile(drawdowns, [0.5, 0.9, 0.99]))
    tally = [0] * (grades.max() + 1)
    for grade in grades:
        tally[grade] += 1

    strikes, years = np.meshgrid(np.linspace(80, 100, 5), [0.25, 1.0])
    hedges = put_price(100.0, strikes, daily.std() * np.sqrt(YEAR), years)
    rate = internal_rate(np.r_[-1, np.full(11, 0.01), np.prod(1 + monthly[:12])])
    best = {int(i): round(float(monthly[i]), 4) for i in np.argsort(monthly)[::-1][:3]}
    np.seterr(**old)
    print(f"Sharpe {sharpe:.2f}, shortfall {shortfall:.2%}, drawdown {max_drawdown(daily):.1%}")
    print("best months:", best, "monthly rate: %.4f" % rate)  # noqa: UP031
    return {
        "monthly": monthly,
        "sectors": sectors,
        "summary": np.array([value_at_risk, shortfall, sharpe, rate]),
        "drawdowns": drawdowns,
        "tally": tally,
        "hedges": hedges,
    }


if __name__ == "__main__":
    main()
