"""The sum of two models' statistics."""

from dataclasses import replace

import numpy as np

from streamlearn.errors import LimitError
from streamlearn.families.contract import Sums
from streamlearn.families.layout import Layout
from streamlearn.model.forgetting import Forgetting
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats
from streamlearn.numerics.double import add
from streamlearn.numerics.origins import move_all


def merge(target: Statistics, source: Statistics) -> None:
    """Add `source` to `target`, as if its events came after. Statistics hold no prior, so none is counted twice."""
    spec = target.spec
    pairs = zip(target.levels.sorted(), source.levels.sorted(), strict=True)
    levels = [sorted({*ours, *theirs}) for ours, theirs in pairs]
    if not target.levels.fit(levels):
        raise LimitError(
            f"Together the levels of {spec.formula!r} pass the limit of {spec.max_columns:,} columns; "
            "create the model anew with --by, or with more STREAMLEARN_MAX_COLUMNS."
        )
    target.levels.extend(levels)
    aligned = Statistics(source.spec, levels)
    rows = aligned.rows(source.keys.texts)
    aligned.write(rows, source.read(rows))
    theirs = aligned.read(rows)

    rows = target.rows(source.keys.texts)
    ours = target.read(rows)
    if spec.likelihood.layout:
        ours, theirs = _align_origins(spec.likelihood.layout, spec.forgetting, ours, theirs)
    if spec.forgetting:
        ours, theirs = _align_epochs(spec.forgetting, ours, theirs)
    values, lifetime = _sum(ours.values, theirs.values), _sum(ours.lifetime, theirs.lifetime)
    target.write(rows, replace(ours, counts=ours.counts + theirs.counts, values=values, lifetime=lifetime))
    target.skipped += source.skipped
    target.newest = max((each.newest for each in (target, source) if each.newest is not None), default=None)


def _sum(ours: Floats, theirs: Floats) -> Floats:
    return np.stack(add((ours[:, 0], ours[:, 1]), (theirs[:, 0], theirs[:, 1])), axis=1)


def _align_origins(layout: Layout, forgetting: Forgetting | None, ours: Sums, theirs: Sums) -> tuple[Sums, Sums]:
    """Both about our origins; or about theirs, where we have none or ours will be forgotten sooner."""
    empty, nothing = ((sums.lifetime if sums.lifetime.size else sums.values)[:, 0, 0] == 0 for sums in (ours, theirs))
    if forgetting:
        empty |= ~nothing & ((theirs.epochs[:, 0] > ours.epochs[:, 0]) | (not forgetting.by_time))
    origins = np.where(empty[:, np.newaxis], theirs.origins, ours.origins)
    return _moved(layout, ours, origins), _moved(layout, theirs, origins)


def _moved(layout: Layout, sums: Sums, origins: Floats) -> Sums:
    values, lifetime, blocks = sums.values.copy(), sums.lifetime.copy(), layout.places(list(map(len, sums.levels)))
    starts = np.cumsum(np.arange(blocks.max() + 2))
    move_all((sums.origins.copy(), values, lifetime), origins.T.copy(), layout.steps.reshape(-1, 3), blocks, starts)
    return replace(sums, origins=origins, values=values, lifetime=lifetime)


def _align_epochs(forgetting: Forgetting, ours: Sums, theirs: Sums) -> tuple[Sums, Sums]:
    """Both at the later epoch. Where time is a count of events, theirs starts at the end of ours."""
    zero = np.zeros(len(ours.counts))
    delay = zero if forgetting.by_time else ours.counts + zero
    mine, other = np.where(ours.counts > 0, ours.epochs[:, 0], -np.inf), theirs.epochs[:, 0]
    epochs = np.maximum(mine, other + np.floor(delay / forgetting.half_life))
    return (
        replace(ours, values=forgetting.scaled(ours.values, mine - epochs, zero), epochs=epochs[:, np.newaxis]),
        replace(theirs, values=forgetting.scaled(theirs.values, other - epochs, -delay)),
    )
