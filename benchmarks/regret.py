"""A contextual bandit with rare clicks and late rewards: `python -m benchmarks.regret [--decisions N] [SEED]...`.

One reader comes each second. A click takes two minutes on average, and counts if it comes within ten. All contestants
meet the same readers and the same luck, and learn from a decision once its ten minutes have passed. The regret is how
many more clicks one could expect who knew the best banner for each reader.
"""

import argparse
import heapq
from collections import deque
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import expit, logit

import streamlearn

BANNERS, DEVICES = ["a", "b", "c", "d", "e"], ["android", "desktop", "ios"]
HORIZON_SECONDS, MEAN_DELAY_SECONDS = 600, 120
USUAL_RATE = 0.015
START = 1_700_000_000


@dataclass
class World:
    readers: list[dict]
    raw: np.ndarray  # The readers as columns of numbers, after one of ones
    standardised: np.ndarray
    rates: np.ndarray  # Of each reader and banner
    luck: np.ndarray  # A reader clicks if this is below the rate.
    delays: np.ndarray

    @classmethod
    def of(cls, seed, count):
        random = np.random.default_rng(seed)
        slopes, levels = random.normal(0, 0.4, (4, len(BANNERS))), random.normal(logit(USUAL_RATE), 0.3, len(BANNERS))
        ages, visits = random.integers(18, 71, count), random.poisson(6, count)
        devices = random.integers(len(DEVICES), size=count)
        raw = np.column_stack([np.ones(count), ages, visits, devices == 1, devices == 2])
        standardised = raw.copy()
        standardised[:, 1:] = (raw[:, 1:] - raw[:, 1:].mean(axis=0)) / raw[:, 1:].std(axis=0)
        readers = [
            {"age": age, "visits": seen, "device": DEVICES[device]}
            for age, seen, device in zip(ages.tolist(), visits.tolist(), devices.tolist(), strict=True)
        ]
        rates = expit(levels + standardised[:, 1:] @ slopes)
        return cls(
            readers, raw, standardised, rates, random.random(count), random.exponential(MEAN_DELAY_SECONDS, count)
        )

    def clicks(self, turn, banner):
        return self.luck[turn] < self.rates[turn, banner]

    def regret(self, shown):
        return float((self.rates.max(axis=1) - self.rates[np.arange(len(shown)), shown]).sum())


def ours(world, seed):
    """The application keeps nothing but each decision's id. `--time` lets it run on the simulation's clock."""
    shown, clicks = [], []
    with TemporaryDirectory() as folder, streamlearn.open(f"{folder}/regret.db") as db:
        formula, horizon = "clicked ~ age + visits + C(device)", f"{HORIZON_SECONDS}s"
        db.create("ads", "logistic", formula, by="banner", unit="decision", time="at", horizon=horizon)
        for turn, reader in enumerate(world.readers):
            while clicks and clicks[0][0] <= turn:
                second, decision = heapq.heappop(clicks)
                db.feed("ads", {"decision": decision, "clicked": True, "at": START + second})
            context, own_seed = reader | {"at": START + turn}, seed * 2**32 + turn
            (choice,) = db.choose("ads", context, among=BANNERS, seed=own_seed, log=True).choices
            shown.append(BANNERS.index(choice.key["banner"]))
            if world.clicks(turn, shown[-1]):
                heapq.heappush(clicks, (turn + world.delays[turn], choice.decision))
    return shown


def with_own_timer(world, choose, learn):
    """Run a peer, whose application must keep each decision until its horizon has passed."""
    shown, waiting = [], deque()
    for turn in range(len(world.readers)):
        if len(waiting) > HORIZON_SECONDS:
            learn(*waiting.popleft())
        banner, propensity = choose(turn)
        clicked = world.clicks(turn, banner) and world.delays[turn] <= HORIZON_SECONDS
        shown.append(banner)
        waiting.append((turn, banner, propensity, float(clicked)))
    return shown


def bayesianbandits(features, world, seed):
    from bayesianbandits import Arm, BayesianGLM, ContextualAgent, ThompsonSampling

    arms, rows = [Arm(banner, learner=BayesianGLM()) for banner in range(len(BANNERS))], getattr(world, features)
    agent = ContextualAgent(arms, ThompsonSampling(), random_seed=seed)

    def learn(turn, banner, _, clicked):
        agent.select_for_update(banner).update(rows[turn : turn + 1], np.array([clicked]))

    return with_own_timer(world, lambda turn: (agent.pull(rows[turn : turn + 1])[0], None), learn)


def vowpal_wabbit(features, world, seed):
    from vowpalwabbit import Workspace

    workspace, random = Workspace(f"--cb_explore {len(BANNERS)} --quiet"), np.random.default_rng([seed, 1])
    lines = [" ".join(f"x{at}:{x}" for at, x in enumerate(row[1:])) for row in getattr(world, features).tolist()]

    def choose(turn):
        chances = np.array(workspace.predict(f"| {lines[turn]}"))
        banner = random.choice(len(BANNERS), p=chances / chances.sum())
        return banner, chances[banner]

    def learn(turn, banner, propensity, clicked):
        workspace.learn(f"{banner + 1}:{-clicked}:{propensity} | {lines[turn]}")

    shown = with_own_timer(world, choose, learn)
    workspace.finish()
    return shown


CONTESTANTS = {
    "streamlearn": ours,
    "bayesianbandits": partial(bayesianbandits, "raw"),
    "bayesianbandits, standardised inputs": partial(bayesianbandits, "standardised"),
    "Vowpal Wabbit": partial(vowpal_wabbit, "raw"),
    "Vowpal Wabbit, standardised inputs": partial(vowpal_wabbit, "standardised"),
    "uniform": lambda world, seed: np.random.default_rng([seed, 1]).integers(len(BANNERS), size=len(world.readers)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print each contestant's regret, as a Markdown table.")
    parser.add_argument("seeds", nargs="*", type=int, default=range(5), metavar="SEED", help="one for each world")
    parser.add_argument("--decisions", type=int, default=20_000)
    arguments = parser.parse_args()
    worlds = {seed: World.of(seed, arguments.decisions) for seed in arguments.seeds}
    print("| Contestant | Mean regret | In each world |\n| --- | --- | --- |")
    for name, play in CONTESTANTS.items():
        regrets = [world.regret(play(world, seed)) for seed, world in worlds.items()]
        print(f"| {name} | {np.mean(regrets):.0f} | {', '.join(f'{each:.0f}' for each in regrets)} |", flush=True)
