"""Posteriors and predictions as readable text."""

from collections.abc import Container, Sequence
from typing import Any

from streamlearn.cli.present.tables import by_key, table
from streamlearn.cli.present.text import origin, present
from streamlearn.families.contract import Entry
from streamlearn.readable import cell, printable
from streamlearn.service import results
from streamlearn.service.results import counted

_MATRICES = {
    "precision": "precision S⁻¹",
    "covariance": "covariance",
    "covariance_ml": "ML covariance",
    "covariance_unbiased": "Unbiased covariance",
}


@present.register
def _posteriors(result: results.Posteriors) -> str:
    return f"{origin(result)}\n\n{_entries(result.posteriors)}".rstrip()


@present.register
def _predictions(result: results.Predictions) -> str:
    return f"{origin(result)}\n\n{_entries(result.predictions, {'scale', 'df'})}".rstrip()


@present.register
def _written(result: results.PredictionsWritten) -> str:
    return f"Wrote {counted(result.rows, 'prediction')} of {origin(result)} to {printable(result.file)}."


def _fields(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in entry if name in entry.model_fields_set and name not in ("key", "notes")}


def _entries(entries: Sequence[Entry], hidden: Container[str] = ()) -> str:
    if not entries or hasattr(entries[0], "terms"):
        return "\n\n".join(map(_by_term, entries))
    fullest = max(entries, key=lambda entry: len(entry.model_fields_set))
    return by_key(entries, [name for name in _fields(fullest) if name not in hidden])


def _by_term(entry: Entry) -> str:
    """A line of the entry's single figures, then one row a term."""
    fields = _fields(entry)
    single = {name: value for name, value in fields.items() if not isinstance(value, list) and (name != "df" or value)}
    rows = zip(entry.terms, entry.mean, entry.sd, entry.interval, strict=True)
    parts = [
        "  ".join(f"{printable(name)}={cell(value)}" for name, value in [*entry.key.items(), *single.items()]),
        table(
            ["term", "mean", "sd", "interval"],
            ([term, cell(mean, sd), sd, cell(ends, sd)] for term, mean, sd, ends in rows),
        ),
    ]
    for name in filter(fields.__contains__, _MATRICES):
        parts += [
            "",
            table(
                [_MATRICES[name], *entry.terms],
                ([term, *row] for term, row in zip(entry.terms, fields[name], strict=True)),
            ),
        ]
    return "\n".join(parts)
