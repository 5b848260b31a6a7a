"""A log as a whole: replayed, exported, restored from an export, or backfilled from files."""
