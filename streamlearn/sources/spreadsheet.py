"""Keeps text in CSV from turning into a formula when a spreadsheet opens it."""

import polars as pl

from streamlearn.model.names import whatever_its_name

_RISKY = r"^'*[=+\-@\t\r]"


@whatever_its_name
def guarded(text: pl.Series) -> pl.Series:
    """Put an apostrophe before whatever could be taken for a formula. Numbers stay as they are.

    >>> guarded(pl.Series(["=1+1", "-5", "-a", "'=x", "it's"])).to_list()
    ["'=1+1", '-5', "'-a", "''=x", "it's"]
    """
    risky = text.str.contains(_RISKY) & ~text.str.contains(r"^[+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$")
    return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name) if risky.any() else text


@whatever_its_name
def unguarded(text: pl.Series) -> pl.Series:
    """Remove the apostrophes that `guarded` has added.

    >>> unguarded(pl.Series(["'=1+1", "-5", "''=x", "'tis"])).to_list()
    ['=1+1', '-5', "'=x", "'tis"]
    """
    return text.str.replace(f"^'({_RISKY[1:]})", "${1}") if text.str.starts_with("'").any() else text
