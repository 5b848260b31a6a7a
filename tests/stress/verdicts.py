"""python -m tests.stress.verdicts [RUNS]: how often verdicts are wrong under peeking, and how soon they come.

Each run is one simulated experiment, looked at 1,000 times, or for an amount 100 times. The looks are spaced evenly in
the log of the units, which gives chance more room than even steps would. tests/analysis/test_sequential.py runs fewer.
"""

import sys

import numpy as np

from streamlearn.analysis.evidence import Estimates, evidence_of
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.rules import Rules
from streamlearn.analysis.sequential import log_factor_of_split
from streamlearn.analysis.verdicts import findings
from streamlearn.families.beliefs import BetaBeliefs, GammaBeliefs, StudentBeliefs
from streamlearn.families.contract import Point
from streamlearn.families.sums import KeyTotals
from streamlearn.model.spec import Spec

LOOKS = 1000
RUNS_AT_ONCE = 100
CASES = [(0.05, 0.03), (0.05, 0.10), (0.05, 0.30), (0.30, 0.05), (0.005, 0.10)]  # The control's rate, and the lift
EXTREMES = [(0.05, 0.005), (0.05, 1.0)]  # These are shown, and are no part of the mean.


def units_at_looks(shares, most, least=2, looks=LOOKS):
    """Give the units so far, by look and key."""
    return np.floor(np.outer(np.geomspace(least, most, looks), shares) / sum(shares)).astype(np.int64)


def rates(chances, shares=None, most=10**7, least=2):
    """Give a simulation of a beta model: a function from a generator and a number of runs to evidence and units."""
    units = units_at_looks(shares or [1] * len(chances), most, least)

    def simulate(random, runs):
        hits = random.binomial(np.diff(units, axis=0, prepend=0), chances, (runs, *units.shape)).cumsum(axis=1)
        beliefs = BetaBeliefs(1.0 + hits.ravel(), 1.0 + (units - hits).ravel())
        return evidence_of(beliefs, np.tile(units.ravel(), runs), discrete=True, in_logs=False), units

    return simulate


def counts(rate, shares, most=10**7):
    """Give a simulation of a poisson model."""
    units = units_at_looks(shares, most)

    def simulate(random, runs):
        totals = random.poisson(rate * np.diff(units, axis=0, prepend=0), (runs, *units.shape)).cumsum(axis=1)
        sizes = np.tile(units.ravel(), runs)
        return evidence_of(GammaBeliefs(0.5 + totals.ravel(), 1.0 * sizes), sizes, discrete=True, in_logs=False), units

    return simulate


def running_sums(draw, observe, units, random, runs):
    """Give the sums of what `observe` makes of the values, by column, run, look and key.

    `draw` takes a generator, a shape and the number of the key.
    """
    by_key = []
    for key, own in enumerate(units.T):
        columns = observe(draw(random, (runs, own[-1]), key))
        by_key.append([np.where(own > 0, column.cumsum(axis=1)[:, own - 1], 0) for column in columns])
    return np.stack(by_key, axis=-1)


def means(draw, shares, most=20_000):
    """Give a simulation of a gaussian model."""
    units = units_at_looks(shares, most)

    def simulate(random, runs):
        totals, squares = running_sums(draw, lambda values: (values, values**2), units, random, runs)
        sizes = np.tile(units.ravel(), runs)
        with np.errstate(all="ignore"):
            centre = totals.ravel() / sizes
            scale = np.sqrt((squares.ravel() / sizes - centre**2) / (sizes - 1))
        return evidence_of(StudentBeliefs(centre, scale, sizes - 1.0), sizes, discrete=False, in_logs=False), units

    return simulate


def levels(draw, shares, most=20_000):
    """Give a simulation of the regression y ~ C(key), which has one noise for all of its levels."""
    units = units_at_looks(shares, most)

    def simulate(random, runs):
        totals, squares = running_sums(draw, lambda values: (values, values**2), units, random, runs)
        sizes = np.broadcast_to(1.0 * units, totals.shape)
        everyone = np.broadcast_to(sizes.sum(axis=-1, keepdims=True), totals.shape)
        with np.errstate(all="ignore"):
            df = everyone - len(shares)
            noise = (squares - totals**2 / sizes).sum(axis=-1, keepdims=True) / df
            figures = map(np.ravel, (totals / sizes, noise / sizes, df, sizes))
            return Estimates(*figures, covariance=lambda first, _: 0.0 * first, pooled_sizes=everyone.ravel()), units

    return simulate


def amounts(draw, shares, most=20_000):
    """Give a simulation of an amount model, whose keys share their dispersion anew at each look."""
    units, spec = units_at_looks(shares, most, looks=100), Spec.of("amount", "y")
    family, point = spec.likelihood, Point({}, [], False)

    def simulate(random, runs):
        sums = running_sums(draw, lambda values: family.observe({"y": values}), units, random, runs)
        looks = map(KeyTotals, sums.reshape(len(sums), -1, len(shares)).swapaxes(0, 1))
        with np.errstate(all="ignore"):
            each = [family.beliefs(look, point, family.fit_prior(look, spec.parsed_prior)) for look in looks]
        beliefs = GammaBeliefs(np.hstack([one.shape for one in each]), np.hstack([one.rate for one in each]))
        return evidence_of(beliefs, np.tile(units.ravel(), runs), discrete=False, in_logs=False), units

    return simulate


def normal(random, shape, key):
    return random.normal(10, 1, shape)


def unequal_spreads(random, shape, key):
    return random.normal(10, 1 + 4 * key, shape)


def lognormal(random, shape, key):
    return random.lognormal(0, 1.5, shape)


def revenue(random, shape, key):
    """Draw what visitors spend, of whom 3% buy."""
    buys = random.random(shape) < 0.03
    spent = np.zeros(shape)
    spent[buys] = random.lognormal(3, 1, buys.sum())
    return spent


EQUALS = {
    "2 keys, rate 5%": rates([0.05] * 2),
    "5 keys, rate 5%": rates([0.05] * 5),
    "2 equal best of 5 keys": rates([0.055, 0.055, 0.05, 0.05, 0.05]),
    "2 keys, rate 50%": rates([0.5] * 2),
    "Rate 0.01%, split 99 to 1": rates([1e-4] * 2, [99, 1], most=10**10),
    "Poisson counts, split 9 to 1": counts(0.01, [9, 1]),
    "Normal values, from 2 a key": means(normal, [1, 1]),
    "Normal values, the small key 5 times as spread": means(unequal_spreads, [9, 1]),
    "Lognormal values, split 9 to 1": means(lognormal, [9, 1]),
    "3% buyers as gaussian, split 9 to 1": means(revenue, [9, 1], most=100_000),
    "Lognormal values by level, split 9 to 1": levels(lognormal, [9, 1]),
    "Normal values by level, the small one 5 times as spread": levels(unequal_spreads, [9, 1]),
    "3% buyers as amount, split 9 to 1": amounts(revenue, [9, 1], most=100_000),
    "Lognormal amounts, split 9 to 1": amounts(lognormal, [9, 1]),
    "Normal amounts, from 2 a key": amounts(normal, [1, 1]),
}


def looked_at(simulate, runs, rules, seed=0):
    """Yield the evidence of some runs at a time, the units, and the findings, whose contests are the runs' looks."""
    random = np.random.default_rng(seed)
    for start in range(0, runs, RUNS_AT_ONCE):
        count = min(RUNS_AT_ONCE, runs - start)
        evidence, units = simulate(random, count)
        yield evidence, units, findings(evidence, Contests(np.full(count * len(units), units.shape[1])), rules)


def ever(flags, units):
    """Count the runs in which a flag is set at any look."""
    return int(flags.reshape(-1, len(units)).any(axis=1).sum())


def share_with_a_winner(simulate, runs):
    return sum(ever(found.won, units) for _, units, found in looked_at(simulate, runs, Rules())) / runs


def share_found_equivalent(simulate, runs, margin):
    looks = looked_at(simulate, runs, Rules(margin=margin))
    return sum(ever(found.equivalent, units) for _, units, found in looks) / runs


def share_with_a_wrong_split(actual, planned, runs, most=10**7):
    random, units = np.random.default_rng(0), units_at_looks([1], most)[:, 0]
    contests, alarms = Contests(np.full(LOOKS, len(planned))), 0
    for _ in range(runs):
        traffic = random.multinomial(np.diff(units, prepend=0), actual).cumsum(axis=0).ravel()
        alarms += log_factor_of_split(1.0 * traffic, np.tile(planned, LOOKS), contests).max() >= np.log(1000)
    return alarms / runs


def growthbook_interval(hits, units, alpha=0.05, tuning=5000):
    """Give the relative lift of the last key over the first, and the half width of GrowthBook's sequential interval.

    That is the asymptotic confidence sequence of Waudby-Smith and others, about the delta method's estimate.
    """
    mean = hits / units
    variance = mean * (1 - mean) / units
    control, treatment = mean[..., 0], mean[..., 1]
    lift_variance = variance[..., 1] / control**2 + variance[..., 0] * treatment**2 / control**4
    total = units.sum(axis=-1)
    spread = total * (-2 * np.log(alpha) + np.log(1 - 2 * np.log(alpha))) / tuning  # N·ρ²
    squared_reach = 2 * (spread + 1) / spread * np.log(np.sqrt(spread + 1) / alpha)
    return treatment / control - 1, np.sqrt(lift_variance * squared_reach)


def median_units(rate, lift, runs):
    """Give the median units until the better key is named, by our verdict and by GrowthBook's, on the same data."""
    usual = 40 * (1 - rate) / rate / lift**2
    simulate, ours, theirs = rates([rate, rate * (1 + lift)], least=usual / 200, most=usual * 10), [], []
    for evidence, units, found in looked_at(simulate, runs, Rules()):
        totals = units.sum(axis=1)
        with np.errstate(all="ignore"):
            estimate, half_width = growthbook_interval(evidence.counts.reshape(-1, LOOKS, 2), units)
        named = (found.won & (found.leader % 2 == 1)).reshape(-1, LOOKS)
        ours += np.where(named, totals, np.inf).min(axis=1).tolist()
        theirs += np.where(estimate > half_width, totals, np.inf).min(axis=1).tolist()
    return np.median(ours), np.median(theirs)


def main(runs):
    wrong = {name: share_with_a_winner(simulate, runs) for name, simulate in EQUALS.items()}
    for name, share in wrong.items():
        print(f"{name}: {share:.1%} ever name a winner")
    at_margin = share_found_equivalent(rates([0.05, 0.051], most=10**9), runs, margin=0.02)
    print(f"A lift of 2%: {at_margin:.1%} are ever found equivalent within 2%")
    print(f"A true split: {share_with_a_wrong_split([0.5, 0.5], [0.5, 0.5], 10 * runs):.2%} are ever found wrong")
    ratios = []
    for rate, lift in CASES + EXTREMES:
        ours, theirs = median_units(rate, lift, runs)
        ratios.append(ours / theirs)
        print(f"Rate {rate:.1%}, lift {lift:.1%}: {ours:,.0f} units, GrowthBook {theirs:,.0f}, ratio {ratios[-1]:.2f}")
    ratio = np.exp(np.log(ratios[: len(CASES)]).mean())
    print(f"The geometric mean of the first five ratios is {ratio:.3f}")
    return 0 if max(*wrong.values(), at_margin) <= 0.05 and ratio <= 0.9 else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000))
