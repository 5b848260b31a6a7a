"""The account of what became of some records."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamlearn.batch import Batch
from streamlearn.model.conflicts import Conflicts
from streamlearn.readable import counted
from streamlearn.service.results import reason_notes, unusable


@dataclass
class Tally:
    """A tally counts the records that were accepted, duplicates or rejected, and the events that models skipped."""

    accepted: int = 0
    duplicates: int = 0
    rejected: dict[str, int] = field(default_factory=dict)  # By reason
    skipped: dict[str, dict[str, int]] = field(default_factory=dict)  # By model, then by reason
    tombstones: int = 0
    notes: list[str] = field(default_factory=list)  # About how the records were read
    conflicts: Conflicts | None = None  # The duplicates that held other values

    @classmethod
    def of(cls, batch: Batch, accepted: int, conflicts: Conflicts | None = None) -> "Tally":
        """Count a batch of which so many events were not duplicates."""
        rejected = dict(Counter(reject.reason for reject in batch.rejects))
        return cls(accepted, batch.events.count - accepted, rejected, notes=list(batch.notes), conflicts=conflicts)

    @classmethod
    def sum(cls, tallies: Sequence["Tally"]) -> "Tally":
        if len(tallies) == 1:
            return tallies[0]
        total = cls()
        for tally in tallies:
            total.add(tally)
        return total

    def skip(self, model: str, counts: Mapping[str, int]) -> None:
        _add(self.skipped.setdefault(model, {}), counts)

    def add(self, other: "Tally") -> None:
        self.accepted += other.accepted
        self.duplicates += other.duplicates
        if other.conflicts:
            self.conflicts = self.conflicts.plus(other.conflicts) if self.conflicts else other.conflicts
        self.tombstones += other.tombstones
        self.notes += [note for note in other.notes if note not in self.notes]
        _add(self.rejected, other.rejected)
        for model, reasons in other.skipped.items():
            self.skip(model, reasons)

    def fields(self, stream: str, position: int, models: Iterable[str], notes: list[str]) -> dict[str, Any]:
        """Return the fields of a `Fed`."""
        rejected, skipped = sum(self.rejected.values()), {name: dict[str, int]() for name in models} | self.skipped
        notes = notes + self.notes
        if self.conflicts:
            notes.append(self.conflicts.note())
        if rejected:
            notes += reason_notes("Rejected", "record", self.rejected)
        for name, reasons in self.skipped.items():
            notes += reason_notes(f"{name} skipped", "event", reasons)
        if self.tombstones:
            notes.append(f"Passed over {counted(self.tombstones, 'tombstone')}: such a message holds no record.")
        return {
            "stream": stream,
            "read": self.accepted + self.duplicates + rejected,
            "accepted": self.accepted,
            "duplicates": self.duplicates,
            "conflicts": self.conflicts.count if self.conflicts else 0,
            "rejected": rejected,
            "position": position,
            "skipped": {name: sum(reasons.values()) for name, reasons in skipped.items()},
            "unusable": {name: unusable(reasons) if reasons else 0 for name, reasons in skipped.items()},
            "tombstones": self.tombstones,
            "notes": notes,
        }


Observer = Callable[[str, Tally, float], None]  # Told of each commit: its stream, its account, and its seconds


def _add(counts: dict[str, int], more: Mapping[str, int]) -> None:
    for reason, count in more.items():
        counts[reason] = counts.get(reason, 0) + count
