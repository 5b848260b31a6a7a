"""How often the 95% intervals of `evaluate --policy` hold a policy's true value.

    python -m tests.stress.policies simulated [LOGS [CASE...]]
    python -m tests.stress.policies logged [LOGS [CASE...]]

`simulated` gives its logs straight to the estimate, which is a hundred times as quick as a database for each.
`logged` has `choose --log` write them, and asks `evaluate`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import streamlearn
from tests.analysis.policy.simulation import CHANCES, POLICIES, Case, covered, outcomes_of

CONTEXTS = [[0.3, 0.1, 0.2], [0.1, 0.4, 0.15], [0.05, 0.2, 0.5]]
CASES = {
    "common": Case([0.2, 0.25, 0.3, 0.35, 0.4], 3000),
    "apart": Case([0.05, 0.3, 0.6], 2000),
    "rare": Case([0.003, 0.005, 0.007, 0.01, 0.012], 8000),
    "scarce": Case([0.001, 0.002, 0.004], 3000),
    "contexts": Case(CONTEXTS, 4000),
    "blind": Case(CONTEXTS, 4000, blind=True),
    "amounts": Case([0.05, 0.08, 0.1], 4000, skew=1.3),
}
LOGGED_CASES = {"common": Case([0.2, 0.3, 0.4], 1000), "rare": Case([0.005, 0.01, 0.02], 1000)}
START, HORIZON = 1_700_000_000, 20


def logged_answers(db, case, seed):
    """Make a decision a second, with rewards that come late, and yield what `outcomes_of` gives for each policy."""
    name, random, rates = f"m{seed}", np.random.default_rng(seed), np.array(case.rates)
    db.create(name, "beta", "y", by="arm", unit="decision", time="ts", horizon=f"{HORIZON}s", prior="a=1,b=1")
    counts = np.zeros((2, case.count + HORIZON + 1, len(rates)))  # The successes and failures first known at each turn
    for turn in range(case.count):
        chosen = db.choose(name, {"ts": START + turn}, among=range(len(rates)), seed=random.integers(2**53), log=True)
        arm = int(chosen.key["arm"])
        is_hit = random.random() < rates[arm]
        counts[0 if is_hit else 1, turn + HORIZON + 1, arm] = 1
        if is_hit:
            db.feed(name, {"decision": chosen.choices[0].decision, "ts": START + turn + 1, "y": 1})
    for policy in POLICIES:
        found = db.evaluate(name, policy=policy).policy
        truth = (CHANCES[policy](*(1 + counts.cumsum(axis=1)[:, : found.n])) @ rates).mean()
        if not found.declined:
            yield policy, np.array([found.value, *found.interval]) - truth


def logged_outcomes(case, logs):
    found = {policy: [] for policy in POLICIES}
    with tempfile.TemporaryDirectory() as folder, streamlearn.open(Path(folder) / "policies.db") as db:
        for seed in range(logs):
            for policy, row in logged_answers(db, case, seed):
                found[policy].append(row)
    return {policy: np.reshape(rows, (-1, 3)) for policy, rows in found.items()}


def show(case, logger, found, logs):
    """Print the shares answered and covered, and the width over that of ±1.96 times the true error."""
    cells = []
    for policy, rows in found.items():
        cells.append(f"{policy}: answered {len(rows) / logs:4.0%}")
        if len(rows):
            width = np.mean(rows[:, 2] - rows[:, 1]) / (2 * 1.96 * np.sqrt(np.mean(rows[:, 0] ** 2)))
            cells[-1] += f", covered {covered(rows).mean():6.1%}, width {width:.2f}"
    print(f"{case:9}{logger:9}", " | ".join(cells), flush=True)


def main(kind="simulated", logs=None, *names):
    if kind == "logged":
        logs = int(logs or 40)
        for name in names or LOGGED_CASES:
            show(name, "choose", logged_outcomes(LOGGED_CASES[name], logs), logs)
        return
    logs = int(logs or 1000)
    for name in names or CASES:
        for logger in "uniform", "greedy", "thompson":
            show(name, logger, outcomes_of(CASES[name], logger, logs, seed=7), logs)


if __name__ == "__main__":
    main(*sys.argv[1:])
