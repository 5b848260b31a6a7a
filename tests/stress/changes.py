"""The false alarms of `changes`, its delay beside that of river's ADWIN, and how well it places a shift.

    python -m tests.stress.changes [STREAMS]

The streams go straight to the detector. tests/analysis/test_changes.py shows that a model's events give the same.
"""

import sys

import numpy as np
from scipy.signal import lfilter

from streamlearn.analysis.changes.detector import Detector, Observations

EVENTS, KEYS = 20_000, 200

# Each is given a generator and a number of events. With it stands the share of streams that may raise an alarm.
STEADY = {
    "Bernoulli, 5%": (lambda random, n: random.random(n) < 0.05, 0.05),
    "Bernoulli, 50%": (lambda random, n: random.random(n) < 0.5, 0.05),
    "Gaussian": (lambda random, n: random.normal(size=n), 0.05),
    "t₃": (lambda random, n: random.standard_t(3, n), 0.05),
    "AR(1), 0.5": (lambda random, n: lfilter([1], [1, -0.5], random.normal(size=n)), 0.05),
    "Poisson": (lambda random, n: random.poisson(3, n), 0.05),
    "Counts, variance 6 × mean": (lambda random, n: random.negative_binomial(2, 1 / 6, n), 0.05),
    "Counts, variance 18 × mean": (lambda random, n: random.negative_binomial(0.3, 1 / 18, n), 0.05),
    "Lognormal": (lambda random, n: random.lognormal(size=n), 0.09),
    "Amounts, 3% buyers": (lambda random, n: random.lognormal(3, 1, n) * (random.random(n) < 0.03), 0.09),
    "AR(1), 0.9": (lambda random, n: lfilter([1], [1, -0.9], random.normal(size=n)), None),
    "Lognormal, σ = 2": (lambda random, n: random.lognormal(0, 2, n), None),
}

# Each is given a generator and which events follow the change. With it stand its steady kind and the greatest ratio of
# our delay to ADWIN's.
SHIFTED = {
    "5% → 2.5%": (lambda random, late: random.random(len(late)) < 0.05 - 0.025 * late, "Bernoulli, 5%", 1.15),
    "0.25 sd": (lambda random, late: random.normal(size=len(late)) + 0.25 * late, "Gaussian", 1.15),
    "1 sd": (lambda random, late: random.normal(size=len(late)) + late, "Gaussian", 1.15),
    "0.25 sd, t₃": (lambda random, late: random.standard_t(3, len(late)) + 0.25 * 3**0.5 * late, "t₃", 0.5),
    "Orders double": (
        lambda random, late: random.lognormal(3, 1, len(late)) * (random.random(len(late)) < 0.03) * (1 + late),
        None,
        None,
    ),
}


def shifts(values, keys=1):
    """Give the detector's shifts in a stream, whose keys take turns. The last has the level that followed it."""
    values, counts, ones = np.array([values], float), np.arange(len(values)), np.ones(len(values))
    detector, rows = Detector(terms=1), counts % keys
    values = values[:, np.argsort(np.argsort(rows, kind="stable"))]  # Each key gets a stretch of the values.
    with np.errstate(all="ignore"):
        found = list(detector.add(Observations(rows, counts, counts + 1, ones, ones, values, values)))
    return [*found[:-1], found[-1].settled(detector.level(found[-1].row, 0))] if found else []


def adwin_alarm(values, delta, after=0):
    """Give the position of ADWIN's first alarm after a position, or infinity."""
    from river.drift import ADWIN

    adwin = ADWIN(delta=delta)
    for position, value in enumerate(np.asarray(values, float).tolist(), 1):
        adwin.update(value)
        if adwin.drift_detected and position > after:
            return position
    return np.inf


def steady_streams(kind, count):
    random = np.random.default_rng(0)
    return (STEADY[kind][0](random, EVENTS) for _ in range(count))


def shifted_streams(kind, count):
    """Yield streams, each with the number of its events before the change: from 2,000 to 12,000."""
    random = np.random.default_rng(1)
    for before in random.integers(2000, 12_000, count).tolist():
        yield SHIFTED[kind][0](random, np.arange(EVENTS) >= before), before


def false_alarms(kind, count, keys=1):
    return np.mean([bool(shifts(values, keys)) for values in steady_streams(kind, count)])


def adwin_false_alarms(kind, count, delta):
    return np.mean([adwin_alarm(values, delta) < np.inf for values in steady_streams(kind, count)])


def adwin_delta(kind, count, share):
    """Give about the least delta at which ADWIN raises false alarms in at least this share of the streams.

    A stream that raises no alarm raises none at a lower delta, so the bisection need not try it again.
    """
    low, high = np.log(0.1), np.log(300.0)  # Of −log(delta)
    streams = list(steady_streams(kind, count))
    for _ in range(10):
        middle = (low + high) / 2
        alarmed = [values for values in streams if adwin_alarm(values, np.exp(-np.exp(middle))) < np.inf]
        if len(alarmed) >= share * count:
            low, streams = middle, alarmed
        else:
            high = middle
    return np.exp(-np.exp(low))


def delay_and_coverage(kind, count):
    """Give the median delay, and the share of 95% intervals that hold the change."""
    delays, held = [], []
    for values, before in shifted_streams(kind, count):
        shift = next((shift for shift in shifts(values) if shift.noticed_at > before), None)
        delays.append(shift.noticed_at - before if shift else np.inf)
        if shift:
            low, high = shift.place(0.95).interval
            held.append(low <= before + 1 <= high)
    return np.median(delays), np.mean(held)


def adwin_delay(kind, count, delta):
    return np.median([adwin_alarm(values, delta, before) - before for values, before in shifted_streams(kind, count)])


def main(count):
    print(f"| Steady stream | False alarms in {EVENTS:,} events | Over {KEYS} keys | ADWIN's, at its defaults |")
    print("| --- | --- | --- | --- |")
    shares, missed = {}, []
    for kind, (_, most) in STEADY.items():
        shares[kind], by_key = false_alarms(kind, count), false_alarms(kind, count, KEYS)
        theirs = adwin_false_alarms(kind, count, 0.002)
        print(f"| {kind} | {shares[kind]:.1%} | {by_key:.1%} | {theirs:.1%} |", flush=True)
        if most and shares[kind] > most:
            missed.append(kind)
    print("\n| Shift | Median delay | ADWIN's | Ratio | Intervals that hold it |\n| --- | --- | --- | --- | --- |")
    deltas = {
        kind: adwin_delta(kind, count, shares[kind]) for kind in {kind for _, kind, _ in SHIFTED.values() if kind}
    }
    for kind, (_, steady, most) in SHIFTED.items():
        ours, coverage = delay_and_coverage(kind, count)
        beside = " | "
        if steady:
            theirs = adwin_delay(kind, count, deltas[steady])
            beside = f"{theirs:,.0f} | {ours / theirs:.2f}"
            if ours > most * theirs:
                missed.append(kind)
        print(f"| {kind} | {ours:,.0f} | {beside} | {coverage:.0%} |", flush=True)
    print(
        "\nADWIN's delta, for as many false alarms:", ", ".join(f"{kind} {each:.2g}" for kind, each in deltas.items())
    )
    return f"Missed: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
