import streamlearn


def digest_of(events, formula="y ~ x", family="regression", **options):
    """From Python values, one at a time, so that no parser and no column has a part in it."""
    model = streamlearn.Model(family, formula, **options)
    for event in events:
        model.learn_one(event)
    return model.digest


def pairs(*values):
    return digest_of({"x": x, "y": y} for x, y in values)
