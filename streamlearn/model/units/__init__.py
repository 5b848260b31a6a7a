"""Models with `--unit`, whose observations are users or decisions, each made of many raw events."""
