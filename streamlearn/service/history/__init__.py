"""Work on a whole log: replaying it, exporting it, and restoring it from an export."""
