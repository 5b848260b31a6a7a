"""Results and their entries as tables. docs/results.md describes the columns."""

from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import BaseModel

from streamlearn.errors import needing
from streamlearn.tabular import notebook, rows

if TYPE_CHECKING:
    import pandas as pd


class Tabular(BaseModel, frozen=True, defer_build=True):
    def to_polars(self, part: str | None = None) -> pl.DataFrame:
        """One plain value in each cell. `part` names a field that lists records, for a row for each of those."""
        return rows.named(self._rows() if part is None else rows.of_part(self, part))

    def to_pandas(self, part: str | None = None) -> "pd.DataFrame":
        """As `to_polars`, with NaN for an unknown number."""
        with needing("pandas", "to_pandas"):
            import pandas  # noqa: F401
        return self.to_polars(part).to_pandas()

    def _rows(self) -> pl.DataFrame:
        return rows.of_result(self)

    def _repr_html_(self) -> str:
        return notebook.html(self.to_polars(), getattr(self, "notes", []))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython's plain text, which a notebook stores beside the table, and so must be bounded too."""
        printer.text(notebook.text(self))
