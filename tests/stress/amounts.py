"""How often `amount`'s 95% lift intervals miss the truth, in experiments drawn from real customers.

    STREAMLEARN_TEST_DATA=FOLDER python -m tests.stress.amounts [DRAWS]

The draws go to the family as sums, which is a hundred times as quick as a model and a `compare` for each.
tests/families/test_amount.py shows that the two agree.
"""

import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special, stats

from streamlearn import Spec
from streamlearn.families.contract import Point
from streamlearn.families.sums import KeyTotals

EFFECTS = [
    (2, 1),
    (0.5, 1),
    (1.2, 1),
    (1, 1.5),
    (1, 0.7),
]  # Factors on the size of an order, and on the share of buyers
BUYERS = [(9, 9), (81, 9), (30, 30), (270, 30), (200, 200), (1800, 200)]  # Expected in the control and in the variant


def hillstrom(folder):
    return pl.read_csv(folder / "hillstrom.csv.gz")["spend"].to_numpy()


def cdnow(folder):
    """Give each customer's orders, spending, and spending from October 1997 on."""
    value = pl.col("dollar_value")
    totals = {"orders": pl.len(), "spent": value.sum(), "later": value.filter(pl.col("date") >= "1997-10-01").sum()}
    return pl.read_csv(folder / "cdnow.csv.gz").group_by("customer_id", maintain_order=True).agg(**totals)


def lognormal():
    """Give customers of whom 3% buy."""
    random = np.random.default_rng(0)
    return random.lognormal(3, 1, 1_000_000) * (random.random(1_000_000) < 0.03)


def chances_below(spec, totals, ratio):
    """Give P(variant / control ≤ ratio) for each draw's sums, which have a column for each of the two keys."""
    family, beliefs = spec.likelihood, []
    with np.errstate(all="ignore"):
        for sums in map(KeyTotals, totals):
            prior = spec.parsed_prior
            if family.needs_all_keys(prior):
                prior = family.fit_prior(sums, prior)
            beliefs.append(family.beliefs(sums, Point({}, [], False), prior))
    shapes, rates = np.array([(each.shape, each.rate) for each in beliefs]).transpose(1, 2, 0)
    return special.betainc(shapes[1], shapes[0], ratio * rates[1] / (rates[0] + ratio * rates[1]))


def misses(chances):
    """Give the shares of the intervals that lie below the truth, and above it."""
    return np.mean(chances > 0.975), np.mean(chances < 0.025)


def drawn_sums(amounts, customers, draws, effect=(1, 1)):
    """Draw the two keys' customers with replacement, and give the variant the effect."""
    random, keys = np.random.default_rng(0), []
    orders, share = amounts[amounts > 0], np.mean(amounts > 0)
    for count, (size, buying) in zip(customers, [(1, 1), effect], strict=True):
        buyers = random.binomial(count, share * buying, draws)
        values, draw = size * random.choice(orders, buyers.sum()), np.arange(draws).repeat(buyers)
        keys.append([np.full(draws, count), buyers, *(np.bincount(draw, each, draws) for each in (values, values**2))])
    return np.array(keys, float).transpose(2, 1, 0)


def resampled(amounts, customers, draws, effect=(1, 1), prior="shared"):
    totals = drawn_sums(amounts, customers, draws, effect)
    return misses(chances_below(Spec.of("amount", "y", by="key", prior=prior), totals, effect[0] * effect[1]))


def welch(amounts, customers, draws):
    """Tell how Welch's t-test misses in the same A/A draws."""
    count, _, total, squares = drawn_sums(amounts, customers, draws).transpose(1, 2, 0)
    control, variant = zip(total / count, np.sqrt((squares - total**2 / count) / (count - 1)), count, strict=True)
    return misses(stats.ttest_ind_from_stats(*variant, *control, equal_var=False, alternative="greater").pvalue)


def coverage(amounts, buyers, draws, effect):
    share = np.mean(amounts > 0)
    return 1 - sum(resampled(amounts, [round(buyers[0] / share), round(buyers[1] / share / effect[1])], draws, effect))


def halved(customers, outcome, exposure, draws):
    """Give each customer to one of two keys by a coin, and tell how often the interval excludes 0."""
    random, spec = np.random.default_rng(0), Spec.of("amount", outcome, by="key", exposure=exposure)
    numbers = {name: customers[name].to_numpy().astype(float) for name in spec.likelihood.fields}
    columns = np.array(spec.likelihood.observe(numbers))
    variant = np.array([columns @ random.integers(2, size=len(customers), dtype=bool) for _ in range(draws)])
    return sum(misses(chances_below(spec, np.stack([columns.sum(axis=1) - variant, variant], axis=2), 1)))


def main(folder, draws):
    customers = cdnow(folder)
    sources = {"Hillstrom": hillstrom(folder), "CDNOW, later": customers["later"].to_numpy(), "lognormal": lognormal()}
    for name, amounts in sources.items():
        found = {prior: resampled(amounts, [9000, 1000], 4 * draws, prior=prior) for prior in ("shared", "separate")}
        for method, (large, small) in (found | {"Welch": welch(amounts, [9000, 1000], 4 * draws)}).items():
            print(
                f"{name}, A/A at 9,000 against 1,000, {method}: the large key wins {large:.1%}, the small {small:.1%}"
            )
        for buyers in BUYERS:
            held = [f"{coverage(amounts, buyers, draws, effect):.1%}" for effect in EFFECTS]
            print(f"{name}, {buyers[0]:,} and {buyers[1]:,} buyers, coverage:", *held)
    for outcome, exposure in [("spent", None), ("spent", "orders"), ("later", None)]:
        wrong = halved(customers, outcome, exposure, draws)
        print(f"CDNOW in halves, {outcome} per {exposure or 'customer'}: {wrong:.1%} exclude 0")


if __name__ == "__main__":
    main(Path(os.environ["STREAMLEARN_TEST_DATA"]), int(sys.argv[1]) if sys.argv[1:] else 5000)
