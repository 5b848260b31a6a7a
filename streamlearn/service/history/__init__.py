"""Work on a whole log: replaying, exporting and restoring it, erasing from it, and letting it expire."""
