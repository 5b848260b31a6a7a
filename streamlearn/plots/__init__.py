"""Answers as pictures: a chart is computed once, as data, and whoever shows it only draws."""
