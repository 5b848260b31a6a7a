import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from streamlearn.numerics.draws import LOG_GAMMA, LOGIT_BETA, STUDENT, draw


@pytest.mark.parametrize(
    ("kind", "first", "second", "cdf"),
    [
        (LOGIT_BETA, 0.3, 2.0, lambda u: stats.beta(0.3, 2).cdf(special.expit(u))),
        (LOGIT_BETA, 40.0, 900.0, lambda u: stats.beta(40, 900).cdf(special.expit(u))),
        (LOG_GAMMA, 1.0, 4.0, lambda u: stats.gamma(1, scale=1 / 4).cdf(np.exp(u))),
        (LOG_GAMMA, 0.02, 1.0, stats.loggamma(0.02).cdf),
        (STUDENT, 1.0, 0.75, stats.t(1.5).cdf),
        (STUDENT, 1.0, 5e19, stats.norm.cdf),
    ],
)
def test_draws_follow_their_distribution_over_keys_and_over_consecutive_seeds(kind, first, second, cdf):
    over_keys = draw(1, kind, np.full(200_000, first), np.full(200_000, second))
    over_seeds = [draw(seed, kind, np.array([first]), np.array([second]))[0] for seed in range(5000)]
    assert stats.kstest(over_keys, cdf).pvalue > 1e-3
    assert stats.kstest(over_seeds, cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(over_keys[1:], over_keys[:-1]).statistic) < 0.01


def test_a_short_process_draws_the_same_bits_without_numba():
    program = (
        "import sys, numpy as np; from streamlearn.numerics.draws import draw; x = np.geomspace(0.01, 1e9, 300);"
        "print([draw(7, kind, x, x[::-1].copy()).tolist() for kind in range(3)], 'numba' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    shapes = np.geomspace(0.01, 1e9, 300)
    draw(0, LOG_GAMMA, np.ones(10_000), np.ones(10_000))  # This process now draws with compiled code.
    assert printed.strip() == f"{[draw(7, kind, shapes, shapes[::-1].copy()).tolist() for kind in range(3)]} False"
