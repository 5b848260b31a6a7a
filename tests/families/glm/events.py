"""Seeded events for logistic and count regression."""

import numpy as np
import polars as pl
from scipy import special

from streamlearn import Model
from tests.families.glm.batch_fit import auto_prior, batch_fit, design

FAMILIES = ["logistic", "negbin"]
FORMULA = "y ~ x + price + C(shop)"
SIZE = {"logistic": "trials", "negbin": "exposure"}


def events(family, count, seed=0, sized=False):
    """The truth bends in x, so FORMULA is a little wrong, as real ones are."""
    random = np.random.default_rng(seed)
    x, price, shop = random.normal(size=count), 5000 + 300 * random.normal(size=count), random.integers(3, size=count)
    size = random.integers(1, 6, count) if sized else np.ones(count)
    eta = 0.8 * x - 0.15 * x**2 - (price - 5000) / 600 + 0.4 * shop - 1
    if family == "logistic":
        y = random.binomial(size.astype(int), special.expit(eta))
    else:
        y = random.poisson(size * np.exp(eta + 2) * random.gamma(3, 1 / 3, count))
    columns = {"x": x, "price": price, "shop": np.array(["north", "east", "west"])[shop], "y": y, "size": size}
    more = {"w": random.integers(0, 4, count), "key": random.choice(["a", "b"], count), "t": 60.0 * np.arange(count)}
    return pl.DataFrame(columns | more)


def learned(family, frame, formula=FORMULA, **options):
    model = Model(family, formula, **options)
    model.learn_many(frame)
    return model


def auto_fit(family, frame, terms):
    x = design(frame, terms)
    return batch_fit(family, x, frame["y"].to_numpy(), prior=auto_prior(x, terms, np.ones(len(x))))


def distances(found, expected):
    """Give how far a posterior is from a batch fit: its means in standard errors, and its spreads as a share."""
    return (np.abs(found.mean - expected.mean) / expected.sd).max(), np.abs(found.sd / expected.sd - 1).max()
