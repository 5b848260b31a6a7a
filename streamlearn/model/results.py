"""The posteriors and predictions of a model: as a stored one gives them, and as the lists of one in memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import SerializeAsAny

from streamlearn.families.contract import Posterior, Prediction
from streamlearn.model.account import Account
from streamlearn.model.entries import Kind, entry_notes
from streamlearn.tabular import Result

if TYPE_CHECKING:
    import pandas as pd


class Posteriors(Result, Account, frozen=True):
    model: str
    position: int
    posteriors: list[SerializeAsAny[Posterior]]


class Predictions(Result, Account, frozen=True):
    """These are a model's predictions.

    `unusable` counts the inputs that were malformed or had a value which the model cannot use.
    """

    model: str
    position: int
    predictions: list[SerializeAsAny[Prediction]]
    unusable: int

    @property
    def exit_status(self) -> int:
        return 3 if self.unusable else 0

    def _rows(self) -> pl.DataFrame:
        """Return the predictions as rows.

        Where a prediction takes a row for each term, its number tells which input they belong to.
        """
        frame = super()._rows().drop("unusable")
        if "term" not in frame:
            return frame
        numbers = [number for number, entry in enumerate(self.predictions) for _ in entry.terms or [None]]
        return frame.insert_column(2, pl.Series("prediction", numbers))


class EntryList(list[Kind]):
    """This is a list of posteriors or of predictions that turns into the frame of a stored model's result.

    `heading` holds the other fields of that result.
    """

    def __init__(self, entries: Iterable[Kind], heading: dict[str, Any]) -> None:
        super().__init__(entries)
        self._heading = heading

    def to_polars(self) -> pl.DataFrame:
        """Return a frame with one plain value in each cell."""
        return self._result().to_polars()

    def to_pandas(self) -> "pd.DataFrame":
        """Return the frame of `to_polars` for pandas, with NaN for an unknown number."""
        return self._result().to_pandas()

    def _repr_html_(self) -> str:
        return self._result()._repr_html_()

    def _result(self) -> Result:
        if self and isinstance(self[0], Prediction):
            return Predictions(predictions=self, unusable=0, notes=entry_notes(self, "prediction"), **self._heading)  # type: ignore[arg-type]
        return Posteriors(posteriors=self, notes=entry_notes(self, "key"), **self._heading)  # type: ignore[arg-type]
