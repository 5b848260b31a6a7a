"""The old name of a module, until its last caller has moved."""

from streamlearn.model.inputs import MISSING

__all__ = ["MISSING"]
