"""Each request's own account of a commit that it shared with others."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from streamlearn.batch import Batch, Reject
from streamlearn.numerics import Mask
from streamlearn.service.results import Received, RejectedRecord
from streamlearn.service.tally import Tally
from streamlearn.service.wire import Appended

_REJECTS_SHOWN = 100


class Ledger:
    """Requests go by number. Most hold one event that is simply accepted, and for those only a position is kept."""

    def __init__(self, stream: str, position: int, models: list[str], notes: Callable[[], list[str]]) -> None:
        self._stream, self._start, self._models, self._notes = stream, position, models, notes
        self.total = Tally()
        self._positions: dict[int, int] = {}
        self._tallies: defaultdict[int, Tally] = defaultdict(Tally)
        self._rejects: defaultdict[int, list[RejectedRecord]] = defaultdict(list)

    def enter(
        self, owners: Sequence[int], batch: Batch, fresh: Mask, faults: Mapping[str, Mapping[str, Mask]], start: int
    ) -> None:
        """A batch that was appended after position `start`. It has one owner, or one for each record."""
        shared, tally = len(owners) > 1, Tally.of(batch, int(fresh.sum()), faults)
        self.total.add(tally)
        if tally.accepted == len(owners) and shared and not faults:
            self._positions.update(zip(owners, range(start + 1, start + 1 + len(owners)), strict=True))
            return
        for reject in batch.rejects:
            self._reject(owners[reject.line - 1 if shared else 0], reject._replace(line=1) if shared else reject)
        sizes = [int(owner not in self._rejects) for owner in owners] if shared else [batch.events.count]
        stops = np.append(0, fresh.cumsum())[np.cumsum(sizes)].tolist()
        for owner, size, first, stop in zip(owners, sizes, [0, *stops], stops, strict=False):
            self._positions[owner] = start + stop
            self._tallies[owner].add(Tally(accepted=stop - first, duplicates=size - (stop - first)))
            for model, masks in faults.items():
                self._tallies[owner].skip(model, masks, slice(first, stop))

    def _reject(self, owner: int, reject: Reject) -> None:
        self._tallies[owner].reject([reject.reason])
        if len(shown := self._rejects[owner]) < _REJECTS_SHOWN:
            shown.append(RejectedRecord.of(reject))

    def reply(self, owner: int) -> str:
        """The JSON of its `Received`."""
        if owner in self._positions and owner not in self._tallies:
            return f'{self._plain[0]}"position":{self._positions[owner]}{self._plain[2]}'
        return self._text(self._tallies[owner], self._positions.get(owner, self._start), self._rejects[owner])

    def account(self, owner: int) -> str:
        """The JSON of its `Appended`, which a client adds to those of its other requests."""
        return Appended(
            position=self._positions[owner], tally=self._tallies[owner], notes=self._notes()
        ).model_dump_json()

    @cached_property
    def _plain(self) -> tuple[str, str, str]:
        return self._text(Tally(accepted=1), -1, []).partition('"position":-1')

    def _text(self, tally: Tally, position: int, rejects: list[RejectedRecord]) -> str:
        fields = tally.fields(self._stream, position, self._models, self._notes())
        return Received(**fields, rejects=rejects).model_dump_json()
