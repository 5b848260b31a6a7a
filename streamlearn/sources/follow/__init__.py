"""Files that are still being written, and rotated.

A followed *path* has had several *generations*: the file that is there now, and those rotated away from it. Each has
its own cursor. `tail` reads one generation, `generations` finds them, `lineage` keeps one path's in order, and `source`
does so for every path that a pattern matches.
"""
