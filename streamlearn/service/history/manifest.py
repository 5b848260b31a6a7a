"""What a Parquet export carries besides its events."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from streamlearn.batch import Cursor, Topic
from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.conventions import RULES, Conventions
from streamlearn.model.spec import Spec
from streamlearn.service.backfill.export import ExportedBackfill
from streamlearn.service.define import Definition
from streamlearn.service.history.removals import Removals
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.output import METADATA_KEY
from streamlearn.sources.tables import parquet_metadata


class Era(NamedTuple):
    """An era says that after position `start`, these fields had these types, and the others were spelt so.

    Format 1 lists only the fields, whose types are the manifest's own.
    """

    start: int
    typed: dict[str, FieldType] | list[str]
    conventions: dict[str, Any]


class ExportedModel(BaseModel, frozen=True, defer_build=True):
    spec: Spec
    digests: dict[int, str]


class ExportedRetractions(BaseModel, frozen=True, defer_build=True):
    start: int
    arrivals: list[tuple[int, int]]
    targets: list[int]


class Manifest(BaseModel, frozen=True, defer_build=True):
    format: Literal[1, 2] = 2
    fold_version: int
    stream: str
    position: int
    fields: dict[str, FieldType] = {}
    id_field: str | None
    eras: list[Era]
    retractions: list[ExportedRetractions]
    backfills: list[ExportedBackfill]
    models: dict[str, ExportedModel]
    cursors: list[Cursor]
    topics: list[Topic] = []
    removals: Removals | None = None

    def era_at(self, position: int) -> tuple[dict[str, FieldType], dict[str, Any]]:
        """Return the types and conventions of the events that follow a position."""
        _, typed, conventions = next(era for era in reversed(self.eras) if era.start <= position)
        types = typed if isinstance(typed, dict) else {name: self.fields[name] for name in typed}
        rules = conventions.get("rules", 1)
        return types, Conventions(**conventions | {"rules": rules}).as_dict()


def read_manifest(path: Path) -> Manifest:
    refuse_database_file(path)
    with read_errors(str(path)), path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
        text = parquet_metadata(file, str(path)).get(METADATA_KEY.encode()) if is_parquet else None
    if text is None:
        raise InputError(f"{path} is not a Parquet file from 'streamlearn export'; 'feed' reads other files.")
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError:
        raise InputError(f"{path} is damaged, or comes from a newer streamlearn.") from None
    if any(era.conventions.get("rules", 1) > RULES for era in manifest.eras):
        raise InputError(f"{path} comes from a newer streamlearn.")
    for name, model in manifest.models.items():
        Definition.of(name, stream=manifest.stream, **model.spec.model_dump())
    return manifest
