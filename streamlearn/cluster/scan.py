"""The tasks that come before a fold: knowing a file, and cutting it into parts."""

from collections.abc import Sequence

from streamlearn.batch import Cursor
from streamlearn.model.spec import Spec
from streamlearn.sources.door import Door
from streamlearn.sources.locations import Location
from streamlearn.sources.parts import PartedFile, Plan, Recipe
from streamlearn.sources.resume import Known


def head(location: Location, recipe: Recipe) -> bytes:
    return PartedFile(location, recipe).head()


def begins_with(location: Location, recipe: Recipe, cursor: Cursor) -> bool:
    return PartedFile(location, recipe).begins_with(cursor)


def plan(location: Location, recipe: Recipe, known: Known, again: bool, specs: Sequence[Spec]) -> Plan:
    """A new file that was plainly not meant for these specs is refused."""
    door = Door(location.name, recipe.options.missing)
    return PartedFile(location, recipe).plan(known, again, lambda first: door.check_first(first, recipe.types, specs))


def plan_again(location: Location, recipe: Recipe, start: Cursor, end: Cursor) -> Plan:
    return PartedFile(location, recipe).plan_again(start, end)
