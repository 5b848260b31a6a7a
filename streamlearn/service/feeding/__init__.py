"""From a source to the log: `feed` parses, a `committer` moves the cursor, and a `destination` commits and folds."""
