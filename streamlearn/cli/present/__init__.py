"""Each result as readable text, or as CSV."""

from streamlearn.cli.present import answers, decisions, reports  # noqa: F401  # They register themselves.
from streamlearn.cli.present.text import present

__all__ = ["present"]
