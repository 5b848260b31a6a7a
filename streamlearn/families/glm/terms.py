"""From a summary's own columns, about its origins, to the terms that users see and to the layout's z."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlearn.families.averages import FeatureRows
from streamlearn.families.contract import SEPARATOR
from streamlearn.families.effects import LevelTerm
from streamlearn.families.glm.state import Keys
from streamlearn.families.glm.summary import Summary
from streamlearn.families.linear import JointStudent
from streamlearn.families.terms import Feature
from streamlearn.numerics import Floats, Ints, kernels, widened


class Terms(NamedTuple):
    """A key's terms in the formula's order, with its levels sorted."""

    levels: tuple[LevelTerm, ...]
    columns: Ints  # Each term's own column of the summary
    matrix: Floats  # The terms' coefficients are this times the columns'.

    @property
    def names(self) -> list[str]:
        return [feature.name(dict(zip(feature.factor, level, strict=True))) for feature, level in self.levels]


def terms_of(features: list[Feature], keys: Keys, fit: Summary) -> Terms:
    """Give the terms of one key's `fit`. The `features` start with any intercept."""
    k, layout, vectors = kernels("glm"), fit.shape.layout, fit.arrays.vectors
    by_place = {place: column for column, place in enumerate(vectors[k.PLACE].tolist())}
    places = dict(zip(layout.blocks, zip(keys.levels, keys.factor_places(), strict=True), strict=True))
    levels: list[LevelTerm] = []
    columns, blocks = [], []
    for feature in features:
        monomial = layout.columns[feature.monomial]
        if not feature.factor:
            levels.append((feature, ()))
            columns.append(1 + fit.shape.dense.index(monomial))
            blocks.append(-1)
            continue
        names, table = places[feature.factor]
        for name, row in zip(names, table.tolist(), strict=False):
            if row[0] in by_place:
                levels.append((feature, tuple(name.split(SEPARATOR))))
                columns.append(by_place[row[layout.blocks[feature.factor].index(monomial)]])
                blocks.append(row[0])
    own, sources = np.array(columns, np.int64), vectors[k.SOURCE, columns].astype(np.int64)
    matrix = np.zeros((len(own), vectors.shape[1]))
    matrix[:, own] = _expansions(fit)[np.ix_(sources, sources)].T * np.equal.outer(blocks, blocks)
    return Terms(tuple(levels), own, matrix)


def _expansions(fit: Summary) -> Floats:
    """Give each monomial about the origins, a row, as a combination of the monomials in raw units."""
    layout, origins = fit.shape.layout, fit.origins
    matrix = np.eye(layout.dense)
    for variable, higher, lower in layout.steps.reshape(-1, 3).tolist():
        matrix[higher] -= origins[variable] * matrix[lower]
    return matrix


def feature_totals(keys: Keys) -> FeatureRows:
    """Give each key's Σ w·z, in which a wild value counts as it does in the prior."""
    k, layout, ranks = kernels("glm"), keys.shape.layout, np.argsort(keys.places)
    totals, origins = np.zeros((len(keys.counts), len(ranks))), np.zeros((len(keys.counts), len(layout.variables)))
    for key in range(len(totals)):
        fit = keys.fitted(key, flat=False)
        vectors, weight, origins[key] = fit.arrays.vectors[:, 1:], fit.figures["weight"], fit.origins
        totals[key, : layout.dense] = weight * np.append(1, fit.arrays.monomials[k.MEAN, 1:])
        totals[key, _places_in_z(fit, ranks)] = vectors[k.TOTAL]
    return FeatureRows(layout, widened(totals[..., np.newaxis]), origins, keys.levels)


def linear_predictors(keys: Keys, rows: FeatureRows, flat: bool) -> JointStudent:
    """Give for each key the joint posterior of η at its rows. A level that it has not met adds its prior."""
    layout, count = keys.shape.layout, rows.values.shape[-1]
    ranks, sources = np.arange(len(keys.places)), np.zeros(rows.values.shape[1], np.int64)
    for factor, (places, block) in enumerate(zip(keys.factor_places(), layout.blocks.values(), strict=True)):
        in_z = rows.factor_places(factor)[:, block]
        ranks[places[:-1]], sources[in_z] = in_z[: len(places) - 1], block
    sources[: layout.dense] = np.arange(layout.dense)
    is_feature = (np.arange(len(sources)) >= layout.dense) | np.isin(np.arange(len(sources)), keys.shape.dense)
    centres, roots = np.zeros((len(keys.counts), count)), np.zeros((len(keys.counts), count, count))
    for key in range(len(centres)):
        fit, own = keys.fitted(key, flat), replace(rows, values=rows.values[[key]], origins=rows.origins[[key]])
        z, columns = own.about(fit.origins[np.newaxis]).values[0, :, 0].T, _places_in_z(fit, ranks)
        centres[key], root = fit.combinations(np.pad(z[:, columns], [(0, 0), (1, 0)]), keys.nows.item(key))
        unmet = is_feature & z.any(axis=0)
        unmet[columns[~fit.constant_columns()[1:]]] = False
        root = np.hstack([root, fit.prior_root(z[:, unmet], sources[unmet]), np.zeros((count, count))])
        roots[key] = np.asarray(np.linalg.qr(np.nan_to_num(root).T, mode="r")).T
        unknown = np.isnan(root).any(axis=1)
        centres[key, unknown], roots[key, unknown] = np.nan, np.nan
    return JointStudent(centres, roots, np.full(len(centres), np.inf))


def _places_in_z(fit: Summary, ranks: Ints) -> Ints:
    """Give where each column after the exposure's stands in z, given where each place does."""
    k = kernels("glm")
    places, sources = fit.arrays.vectors[[k.PLACE, k.SOURCE], 1:].astype(np.int64)
    return np.asarray(np.where(places < 0, sources, ranks[places]))
