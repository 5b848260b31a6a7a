"""Backfills: files are folded where they lie, and the log gets only their statistics, as one entry.

The rest of the service calls `run`, to make or verify a backfill, and `export`, to copy one.
"""
