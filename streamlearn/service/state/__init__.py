"""A model's statistics at any position of its log: found from snapshots, kept in memory, or refolded for a window."""
