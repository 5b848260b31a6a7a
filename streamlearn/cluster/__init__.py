"""Folds of files as tasks.

`scan` and `fold` have the tasks. A `runner` runs them in this process, and `dask` on a cluster. Nothing here knows the
database.
"""
