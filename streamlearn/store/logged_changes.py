"""The last change of each key that a daemon has logged, so that no daemon logs it again."""

from hashlib import blake2b

from sqlalchemy import Connection, delete, insert, select

from streamlearn.store import catalog
from streamlearn.store.catalog import StoredModel
from streamlearn.store.tables import logged_changes


def claim(connection: Connection, model: StoredModel, key: str, position: int, noticed_at: int, now: float) -> float:
    """Record a change at `position`, and return the time at which it was first recorded: `now`, if it is new.

    A change that lies before the key's last one was noticed is that one or an older one, even if the events that show
    it have since been retracted or read in other batches. Only a hash of the key is kept, as the key may be erased.
    """
    stream = catalog.stream(connection, model.stream_id, lock=True)
    place = {"model_id": model.id, "key_hash": blake2b(key.encode(), digest_size=16, key=stream.secret).hexdigest()}
    last = connection.execute(select(logged_changes).filter_by(**place)).first()
    if last and position <= last.noticed_at:
        return float(last.logged)
    connection.execute(delete(logged_changes).filter_by(**place))
    connection.execute(insert(logged_changes), {**place, "noticed_at": noticed_at, "logged": now})
    return now
