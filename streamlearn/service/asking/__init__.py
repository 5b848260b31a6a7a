"""Questions put to a model: posteriors, predictions, decisions and pictures."""
