"""The spelling of priors: a word, or `name=number` pairs."""

from typing import NamedTuple

from streamlearn.errors import SpecError
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.numerics.elementwise import Numbers, full


class Pair(NamedTuple):
    """A Beta or Gamma prior. If it is `pooled`, all keys choose its a and b."""

    a: float
    b: float
    pooled: bool = False

    def reported(self, like: Numbers) -> dict[str, Numbers]:
        """Give the fields that the prior adds to each key's posterior."""
        return {"prior_a": full(like, self.a), "prior_b": full(like, self.b)} if self.pooled else {}


def parse_prior(text: str, forms: list[str], signed: frozenset[str] = frozenset()) -> str | dict[str, float]:
    """Read `text` as one of `forms`. Numbers must be positive, except the `signed` ones.

    >>> parse_prior("B = 2, a=0.5", ["a=A,b=B", "jeffreys"])
    {'b': 2.0, 'a': 0.5}
    >>> parse_prior("Jeffreys", ["a=A,b=B", "jeffreys"])
    'jeffreys'
    """
    pairs = [[word.strip() for word in part.split("=", 1)] for part in text.lower().split(",")]
    shapes = [sorted((part.split("=")[0], "=" in part) for part in form.split(",")) for form in forms]
    if sorted((pair[0], len(pair) == 2) for pair in pairs) not in shapes:
        raise SpecError(f"The prior {text!r} is not one that this family takes: {'; '.join(forms)}.")
    if len(pairs[0]) == 1:
        return pairs[0][0]
    return {name: _number(name, spelling, name in signed) for name, spelling in pairs}


def _number(name: str, spelling: str, signed: bool) -> float:
    lowest = -MAX_MAGNITUDE if signed else 1 / MAX_MAGNITUDE
    try:
        value = float(spelling)
    except ValueError:
        value = float("nan")
    if not lowest <= value <= MAX_MAGNITUDE:
        kind = "a number" if signed else "a positive number"
        raise SpecError(
            f"The prior's {name} must be {kind} from {lowest:.0e} to {MAX_MAGNITUDE:.0e}, not {spelling!r}."
        )
    return value
