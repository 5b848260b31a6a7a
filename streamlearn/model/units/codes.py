"""Values and faults as plain numbers, so that a table of units is a few flat arrays."""

from math import nan
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.expressions import Values
from streamlearn.model.units.reading import Faults
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints

_MAX_REASONS = 255
_OTHER_REASON = "a value is of no use"


class Codes:
    """This numbers the texts and the faults of a table of units.

    A value is held as a float, which for a text is its number in `texts`. A missing one is NaN. A fault is held as a
    byte: its number in `reasons`, where 0 stands for none.
    """

    def __init__(self, texts: pl.Series | None = None, reasons: list[str] | None = None) -> None:
        self.texts, self.reasons = Vocabulary(texts), reasons or [""]

    def encode(self, values: Values, rows: Ints | None = None) -> Floats:
        """Encode an expression's values, or those in some rising `rows`."""
        if not isinstance(values, pl.Series):
            return np.asarray(values if rows is None else values[rows])
        texts = values if rows is None or len(rows) == len(values) else values.gather(rows)
        codes = np.full(len(texts), nan)
        codes[texts.is_not_null().to_numpy()] = self.texts.codes(texts.drop_nulls(), add=True)
        return codes

    def encode_one(self, value: Any) -> float:
        if type(value) is not str:
            return nan if value is None else float(value)
        code = self.texts.code(value)
        return float(self.texts.append(value) if code < 0 else code)

    def decode(self, codes: Floats, kind: FieldType) -> Values:
        codes = np.ascontiguousarray(codes)
        if kind != "text":
            return codes
        return self.texts.texts.gather(pl.Series(codes, nan_to_null=True).cast(pl.UInt32))

    def decode_one(self, code: float, kind: FieldType) -> Any:
        if kind != "text":
            return code
        return self.texts.text(int(code)) if code == code else None

    def encode_reason(self, reason: str) -> int:
        if reason not in self.reasons and len(self.reasons) >= _MAX_REASONS:
            reason = _OTHER_REASON
        if reason not in self.reasons:
            self.reasons.append(reason)
        return self.reasons.index(reason)

    def encode_faults(self, faults: Faults, rows: Ints) -> np.ndarray:
        """Give the first fault of each of these rows."""
        codes = np.zeros(len(rows), np.uint8)
        for reason, at_fault in reversed(faults.items()):
            codes[at_fault[rows]] = self.encode_reason(reason)
        return codes

    def decode_faults(self, codes: np.ndarray) -> Faults:
        codes = np.ascontiguousarray(codes)
        found = {reason: codes == code for code, reason in enumerate(self.reasons) if code}
        return {reason: rows for reason, rows in found.items() if rows.any()}
