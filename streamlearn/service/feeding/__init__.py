"""Takes a source's events to the log.

`readings` turn each kind of source into steps. `feed` parses those, `repeats` screens them, and a `destination` commits
them with their cursors and folds them.
"""
