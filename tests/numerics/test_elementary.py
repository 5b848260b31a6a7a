import numpy as np

from streamlearn.numerics.elementary import log, log_factorial, wave
from tests.families.reference import close, mp


def test_the_folds_own_functions_are_right_to_the_last_place():

    random = np.random.default_rng(0)
    x = np.concatenate([np.exp(random.uniform(-744, 709, 200)), random.uniform(0.5, 2, 200), [5e-324, 1.79e308, 1]])
    assert log(x) == close([*map(mp.log, x)], 15.6)
    counts = np.array([*range(40), 1e3, 1e15])
    assert log_factorial(counts) == close([mp.loggamma(k + 1) for k in counts], 15)
    t = random.uniform(-2e9, 2e9, 200)
    for cosine, exact in enumerate([mp.sin, mp.cos]):
        assert wave(t, 86400.0, 3, cosine) == close([exact(6 * mp.pi * each / 86400) for each in t], floor=4e-15)
