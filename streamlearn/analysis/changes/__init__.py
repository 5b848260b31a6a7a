"""Changes in what a model observes: the series that are watched, and the detector that watches them."""
