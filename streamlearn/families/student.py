"""The Student-t distributions in which regression and Gaussian models answer. All take floats or arrays.

A `df` of the float infinity stands for a Gaussian, and one that is not positive for an unknown distribution.
"""

from math import inf, pi
from typing import Any

from streamlearn.families.batches import distinct
from streamlearn.families.contract import Point, Points
from streamlearn.numerics.elementwise import Numbers, interval, log, log1p, positive, special, sqrt
from streamlearn.numerics.gamma import log_rising

HEAVY_TAILS = "With 2 degrees of freedom or fewer the variance is not finite; scale and intervals still hold."

_LOG_ROOT_2PI = log(2 * pi) / 2


def standard_student(df: Numbers, level: float) -> tuple[Numbers, Numbers, Numbers]:
    """Give the df, or NaN; the half-width of the central interval; and the variance, all for a scale of 1."""
    df, tail = positive(df), (1 - level) / 2
    if type(df) is not float:  # Many keys share their df, and a quantile takes a microsecond.
        firsts, places = distinct(df)
        reach = -special(type(df)).stdtrit(df[firsts], tail)[places]
    elif df == inf:
        return df, -special(float).ndtri(tail), 1.0
    else:
        reach = -special(float).stdtrit(df, tail)
    return df, reach, df / positive(df - 2)


def student_prediction(
    df: Numbers, points: Points | Point, level: float, centre: Numbers, noise: Numbers, model: Numbers, error: Numbers
) -> dict[str, Any]:
    """Give a StudentPrediction's fields.

    `df` is that of each key. The rest are of each point: its centre, the two parts of its squared scale, and its
    outcome less the centre.
    """
    own_df, reach, variance = points.pick(*standard_student(df, level))
    gaussian, scale = type(df) is float and df == inf, sqrt(noise + model)
    wide, narrow = reach * scale, reach * sqrt(model)
    fields = {
        "mean": centre,
        "variance": (noise + model) * variance,
        "noise_variance": noise * variance,
        "model_variance": model * variance,
        "interval": interval(centre - wide, centre + wide),
        "mean_interval": interval(centre - narrow, centre + narrow),
        "scale": scale,
        "df": None if gaussian else own_df,
    }
    if points.scored:
        z = error / scale
        if gaussian:
            log_density, cdf = -z * z / 2 - _LOG_ROOT_2PI, special(type(z)).ndtr(z)
        else:
            (peak,) = points.pick(log_rising(positive(df) / 2, 0.5) - log(pi * positive(df)) / 2)
            log_density, cdf = peak - (own_df + 1) / 2 * log1p(z * z / own_df), special(type(z)).stdtr(own_df, z)
        fields["log_density"], fields["cdf"] = log_density - log(scale), cdf
    return fields
