"""Specs, formulas, typed values and keyed statistics. Nothing here knows of files, SQL or clocks."""
