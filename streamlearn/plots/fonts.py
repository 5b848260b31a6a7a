"""Fonts for users' text, in whatever script it is."""

import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.textpath import TextToPath

from streamlearn.plots.words import short

_USUAL = "DejaVu Sans"  # It comes with matplotlib.
_FEWEST = 6  # Letters that a shortened text keeps


class Lettering:
    """The installed fonts that these texts need. A character that none has is spelt as its code point."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._families = [_USUAL]
        self.lacking = {ord(c) for text in texts for c in text} - _characters(font_manager.findfont(_USUAL))
        for font in sorted(font_manager.fontManager.ttflist if self.lacking else [], key=lambda font: font.name):
            regular = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
            if self.lacking and regular and self.lacking & (characters := _characters(font.fname)):
                self._families.append(font.name)
                self.lacking -= characters

    def _spelt(self, text: str) -> str:
        return text.translate({code: ascii(chr(code))[1:-1] for code in self.lacking})

    def inches(self, text: str, size: float) -> float:
        font = font_manager.FontProperties(family=self._families, size=size)
        return float(TextToPath().get_text_width_height_descent(text, font, ismath=False)[0]) / 72 if text else 0.0

    def fitted(self, text: str, inches: float, size: float) -> str:
        """Without its middle, if it would be wider than that."""
        shown = text = self._spelt(text)
        while (width := self.inches(shown, size)) > inches and len(shown) > _FEWEST:
            shown = short(text, max(int(len(shown) * inches / width), _FEWEST))
        return shown

    def wrapped(self, text: str, inches: float, size: float) -> list[str]:
        """As lines no wider than that."""
        lines = [text := self._spelt(text)]
        while (width := max(self.inches(line, size) for line in lines)) > inches:
            lines = textwrap.wrap(text, int(max(map(len, lines)) * inches / width))
        return lines

    def style(self, size: float) -> dict[str, Any]:
        """For text that stays text, whatever dollar signs it holds."""
        return {"fontfamily": self._families, "fontsize": size, "parse_math": False, "usetex": False}


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives the fonts themselves.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
