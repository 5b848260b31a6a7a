"""How often a forecast's 95% interval holds a day's bike rentals, by how far ahead it was made.

    STREAMLEARN_TEST_DATA=FOLDER python -m tests.stress.forecasts

It prints the table of docs/guides/forecast.md.
"""

import os
from pathlib import Path

import numpy as np
import polars as pl

from streamlearn import Model

DAYS_AHEAD = [1, 7, 30, 90]
FIRST_FORECAST_DAY = 30
MODELS = [
    ("rides ~ 1", "7d"),
    ("rides ~ 1", "30d"),
    ("rides ~ 1", None),
    ("log(rides) ~ 1", "7d"),
    ("log(rides) ~ temp + hum + windspeed + workingday", "7d"),
]


def daily_totals(path):
    hours = pl.read_csv(path).rename({"dteday": "day", "cnt": "rides"})
    inputs = pl.col("temp", "hum", "windspeed", "workingday").mean()
    return hours.group_by("day").agg(pl.col("rides").sum(), inputs).sort("day").to_dicts()


def holds(model, day):
    low, high = model.predict_one(day).interval
    return low <= day["rides"] <= high


def coverages(model, days):
    """Forecast on each day that has all of `DAYS_AHEAD` after it, so that every distance has the same forecasts."""
    held = []
    for today, day in enumerate(days[: -max(DAYS_AHEAD)]):
        model.learn_one(day)
        if today + 1 >= FIRST_FORECAST_DAY:
            held.append([holds(model, days[today + ahead]) for ahead in DAYS_AHEAD])
    return np.mean(held, axis=0)


def main():
    days = daily_totals(Path(os.environ["STREAMLEARN_TEST_DATA"]) / "bike_hour.csv")
    print("Formula", "Half-life", *DAYS_AHEAD, sep=" | ")
    for formula, half_life in MODELS:
        model = Model("regression", formula, time="day", half_life=half_life)
        print(formula, half_life, *(f"{share:.0%}" for share in coverages(model, days)), sep=" | ")


if __name__ == "__main__":
    main()
