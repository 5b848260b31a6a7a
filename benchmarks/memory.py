"""The loop that a river user writes, with a model in memory."""

from functools import partial

import numpy as np
from bayesianbandits import NormalInverseGammaRegressor
from river.linear_model import BayesianLinearRegression

import streamlearn
from benchmarks.measure import Timing, best_of_rounds, call, report

EVENTS = {8: 100_000, 32: 50_000, 128: 20_000, 512: 5_000}
BANDIT_EVENTS = 3_000


class Loops:
    """Each takes a new model through all events, with its inputs in the form that it is quickest with."""

    def __init__(self, size):
        random = np.random.default_rng(0)
        self.x = random.normal(size=(EVENTS[size], size))
        self.y = self.x @ random.normal(size=size) + random.normal(size=len(self.x))
        names = [f"x{j}" for j in range(size)]
        self.formula = "y ~ " + " + ".join(names)
        self.pairs = [
            (dict(zip(names, x, strict=True)), y) for x, y in zip(self.x.tolist(), self.y.tolist(), strict=True)
        ]
        self.events = [x | {"y": y} for x, y in self.pairs]

    def ours(self, prior, predicting):
        model = streamlearn.Model("regression", self.formula, prior=prior)
        for (x, _), event in zip(self.pairs, self.events, strict=True):
            if predicting:
                model.predict_one(x)
            model.learn_one(event)

    def river(self, predicting):
        model = BayesianLinearRegression()
        for x, y in self.pairs:
            if predicting:
                model.predict_dist_one(x)
            model.learn_one(x, y)

    def bandits(self):
        model = NormalInverseGammaRegressor()
        for row in range(BANDIT_EVENTS):
            model.predict(self.x[row : row + 1])
            model.partial_fit(self.x[row : row + 1], self.y[row : row + 1])


def each(events, loop, *arguments):
    return Timing(call(loop, *arguments).seconds / events)


def memory(folder, rows):
    for size, events in EVENTS.items():
        loops, timed = Loops(size), partial(partial, each, events)
        contests = [
            ("learn_one", timed(loops.ours, None, False), "river", timed(loops.river, False), 3),
            (
                "predict_one, learn_one",
                timed(loops.ours, "alpha=1,beta=1", True),
                "river",
                timed(loops.river, True),
                2,
            ),
        ]
        if size <= 32:
            bandits = partial(each, BANDIT_EVENTS, loops.bandits)
            contests += [("the same under auto", timed(loops.ours, None, True), "bayesianbandits", bandits, 2)]
        for work, ours, name, theirs, target in contests:
            us, them = (timing.seconds * 1e6 for timing in best_of_rounds({"us": ours, "them": theirs}).values())
            report("", f"{work}, {size} numbers", f"{us:.3g} µs", f"{name} {them:.3g} µs", them / us, target)
