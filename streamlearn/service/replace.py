"""A model's next definition, which catches up with the log in memory and is then swapped in by one transaction.

No row stands for it before that. So feeds neither wait for it nor report on it, and a crash leaves no hidden model.
"""

from contextlib import suppress
from functools import partial
from math import inf

from streamlearn.errors import InputError, LimitError, SpecError, StoreError
from streamlearn.model import snapshot
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import start_state
from streamlearn.service import publish
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.store import catalog, published, snapshots
from streamlearn.store.catalog import DefinitionChanged, StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Revision

_NO_ID = 0  # No stored model has it, so a learner with it finds no snapshot.


class Replacement:
    """This replaces `old` by a definition on `stream`, which is None if that does not exist yet.

    Call `catch_up`, `prepare` and `swap` in this order, and `clean_up` whatever came of them.
    """

    def __init__(self, context: Context, old: StoredModel, spec: Spec, stream: Stream | None) -> None:
        self._context, self._store, self._old, self._stream = context, context.store, old, stream
        self._keeps_statistics = stream is not None and stream.id == old.stream_id and keeps_statistics(old.spec, spec)
        self._spec = spec
        if self._keeps_statistics:  # The limits and the spelling of keys stay those under which they were folded.
            self._spec = Spec.model_validate(old.spec.model_dump() | {"prior": spec.prior})
        self._revision = context.log(stream.id).revision() if stream else Revision()
        self._learner: Learner | None = None
        if stream and not self._keeps_statistics:
            self._learner = Learner(context.log(stream.id), StoredModel(_NO_ID, old.name, stream.id, spec))
            self._learner.saving = False
        self._snapshot: tuple[snapshot.Header, list[bytes]] | None = None
        self._draft: int | None = None
        self._draft_position = self._draft_rows = 0

    def catch_up(self) -> None:
        """Learn from the backfills' files and from the log. This is the long part."""
        if not (self._learner and self._stream):
            return
        try:
            if self._learner.log.backfills(0, self._stream.position):
                from streamlearn.service.backfill.run import fold_backfills_for

                fold_backfills_for(self._context, self._stream, self._spec)
            self._follow(self._learner)
        except (InputError, LimitError) as error:
            raise type(error)(f"{self._old.name} was not replaced. {error}") from None
        state = self._learner.state
        if isinstance(state, Statistics) and state.skipped and not state.has_learned:
            raise SpecError(
                f"{self._old.name} was not replaced, as the new definition would skip every event, most often because "
                f"{state.skipped.most_common(1)[0][0]}; correct it, or drop the model and create it anew."
            )

    def _follow(self, learner: Learner) -> None:
        """Go to the end of the log, again and again while that gains on the feeds."""
        stream, last_gap = self._context.stream(learner.model.stream_id), inf
        while 0 < (gap := stream.refresh().position - learner.position) < last_gap:
            learner.seek(learner.position + gap, self._context.report)
            last_gap = gap

    def prepare(self) -> None:
        """Write the rows that are to be published, and pack the snapshot from which every process will go on."""
        if shown := self._store.reading(partial(published.live, model=self._old)):
            self._write_draft(Query(prior=self._spec.prior, level=shown.level))
        if self._learner:
            self._follow(self._learner)
            if self._learner.position > self._revision.expired:
                self._snapshot = snapshot.pack_state(self._learner.state)

    def _write_draft(self, query: Query) -> None:
        if self._keeps_statistics:
            self._draft_position = self._context.stream(self._old.stream_id).refresh().position
            with self._context.learner(self._old, self._draft_position) as learner:
                posteriors = publish.Posteriors.of(learner.state, query)
        elif self._learner:
            self._draft_position = self._learner.position
            posteriors = publish.Posteriors.of(self._learner.state, query)
        else:
            posteriors = publish.Posteriors.of(start_state(self._spec), query)
        self._draft = self._store.writing(partial(published.begin_replacement, model=self._old, level=query.level))
        rows = publish.fill(self._context, self._old.name, self._draft, posteriors)
        if rows is None:
            raise DefinitionChanged
        self._draft_rows = rows

    def swap(self, connection: Connection, stream: Stream) -> StoredModel:
        """Put the new definition, its snapshot and its published rows in the place of the old. `stream` is locked."""
        old = self._old
        is_same_log = stream.backfills == self._stream.backfills if self._stream else not stream.position
        if (
            not is_same_log or Revision.read(connection, stream.id) != self._revision
        ):  # Events and retractions may come.
            raise DefinitionChanged
        if self._keeps_statistics:
            new = catalog.respecify_model(connection, old, self._spec)
        else:
            catalog.rename_model(connection, old.id, catalog.UNLISTED + old.name)
            new = catalog.add_model(connection, old.name, stream.id, self._spec)
        if self._learner and self._snapshot:
            snapshots.save(connection, new, self._learner.mark, *self._snapshot)
        self._swap_publication(connection, new)
        if new.id != old.id:
            catalog.drop_model(connection, old)
        return new

    def _swap_publication(self, connection: Connection, new: StoredModel) -> None:
        if self._draft is None:
            is_done = published.live(connection, self._old) is None
        else:
            draft = self._draft, self._draft_position, self._draft_rows
            is_done = published.finish_replacement(connection, self._old, new, *draft)
        if not is_done:
            raise DefinitionChanged

    def clean_up(self) -> None:
        """Remove the draft of the published rows, unless it went live. A later publication would do so too."""
        if self._draft is not None:
            with suppress(StoreError):
                self._store.writing(partial(published.abandon, draft=self._draft))
                published.sweep(self._store)


def keeps_statistics(old: Spec, new: Spec) -> bool:
    """Tell whether the old statistics serve the new definition. With more room, it would learn from more levels."""
    return old.same_statistics(new) and new.max_columns <= old.max_columns
