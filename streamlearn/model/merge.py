"""The sum of two models' statistics."""

from streamlearn.model.statistics import Statistics

merge = Statistics.merge
