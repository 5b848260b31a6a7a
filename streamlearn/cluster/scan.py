"""The tasks that come before a fold: knowing a file, and cutting it into parts."""

from collections.abc import Sequence
from functools import partial

from streamlearn.batch import Cursor
from streamlearn.model.overlap import StreamRows
from streamlearn.model.spec import Spec
from streamlearn.sources.content import FileContent
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.parts import PartedFile, Plan, Recipe
from streamlearn.sources.resume import Known, matches


def head(location: Location, options: Options) -> bytes:
    return FileContent(location, options).head()


def head_if_readable(location: Location, options: Options) -> bytes:
    """With the options of an earlier backfill, which may not be one of this file."""
    try:
        return head(location, options)
    except UnicodeError:
        return b""


def begins_with(location: Location, options: Options, cursor: Cursor) -> bool:
    return any(matches(FileContent(location, options).chunks(), [cursor]))


def plan(location: Location, recipe: Recipe, known: Known, again: bool, specs: Sequence[Spec]) -> Plan:
    """A new file that was plainly not meant for these specs is refused."""
    check = partial(recipe.validator(location.name).check_first, types=recipe.types, specs=specs)
    return PartedFile.at(location, recipe).plan(known, again, check)


def plan_again(location: Location, recipe: Recipe, start: Cursor, end: Cursor) -> Plan:
    return PartedFile.at(location, recipe).plan_again(start, end)


def repeats(location: Location, recipe: Recipe, plan: Plan, known: StreamRows) -> bool:
    """Whether the planned rows repeat those that are known."""
    validator, parts = recipe.validator(location.name), PartedFile.at(location, recipe).read(plan)
    batches = (records for part in parts for records in part if len(records.frame))
    return known.is_repeated_by(validator.admit(records, recipe.types).events for records in batches)
