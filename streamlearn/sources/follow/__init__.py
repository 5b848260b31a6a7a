"""Files that are still being written and rotated. Content decides what is new, and names only the order."""
