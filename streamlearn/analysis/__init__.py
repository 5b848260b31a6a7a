"""From posteriors to decisions: which key is best, which to try next, and how far a model can be trusted."""
