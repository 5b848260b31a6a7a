"""Generated raw logs, and their units as an SQL query finds them."""

import sqlite3
from datetime import UTC, datetime, timedelta

import numpy as np

START, HOUR = datetime(2024, 1, 1, tzinfo=UTC), 3600
TOTALS = {
    "bought": "any(event == 'purchase')",
    "orders": "count(event == 'purchase')",
    "spent": "sum(revenue)",
    "basket": "mean(revenue)",
    "opening": "first(revenue)",
    "closing": "last(revenue)",
    "earlier": "before(sum(revenue), '2d')",
}

_UNITS = """
WITH starts AS (
    SELECT *, row_number() OVER (PARTITION BY user ORDER BY {clock}, position) AS rank
    FROM events WHERE event = 'exposure' AND user IS NOT NULL
), units AS (SELECT * FROM starts WHERE rank = 1),
counted AS (
    SELECT e.* FROM events e JOIN units u USING (user) WHERE {counts} AND e.{clock} < :until
)
SELECT user, variant, bot, {clock} AS start, position,
    EXISTS (SELECT 1 FROM counted c WHERE c.user = u.user AND event = 'purchase') AS bought,
    (SELECT count(*) FROM counted c WHERE c.user = u.user AND event = 'purchase') AS orders,
    (SELECT total(revenue) FROM counted c WHERE c.user = u.user) AS spent,
    (SELECT avg(revenue) FROM counted c WHERE c.user = u.user) AS basket,
    (SELECT revenue FROM counted c WHERE c.user = u.user AND revenue NOT NULL ORDER BY {clock}, position) AS opening,
    (SELECT revenue FROM counted c WHERE c.user = u.user AND revenue NOT NULL
        ORDER BY {clock} DESC, position DESC) AS closing,
    (SELECT total(revenue) FROM events e WHERE e.user = u.user AND e.ts < u.ts AND e.ts >= u.ts - 48 * 3600) AS earlier
FROM units u WHERE {clock} >= :since AND {clock} < :until ORDER BY {clock}, position
"""


def raw_log(seed, users=60, events=400):
    """Exposures, views and purchases over ten days, in a random order. Times are whole hours, so there are ties."""
    random, found = np.random.default_rng(seed), []
    for _ in range(events):
        user, kind = int(random.integers(users)), str(random.choice(["exposure", "view", "purchase"]))
        event = {
            "user": f"u{user}",
            "event": kind,
            "ts": (START + timedelta(hours=int(random.integers(240)))).isoformat(),
        }
        if kind == "exposure":
            event["variant"] = "ab"[(user + (random.random() < 0.05)) % 2]
            if random.random() < 0.1:
                event["bot"] = True
        if kind == "purchase":
            event["revenue"] = int(random.integers(0, 400)) / 4
        if random.random() < 0.02:
            del event["user"]
        found.append(event)
    return found


def units_by_sql(events, timed=True, horizon_hours=None, since=None, until=None):
    """Give the units that count, in the order of their starts, and how many are pending."""
    rows = [
        (position, e.get("user"), e["event"], _seconds(e["ts"]), e.get("variant"), e.get("bot"), e.get("revenue"))
        for position, e in enumerate(events, 1)
    ]
    counts = "e.ts >= u.ts" if timed else "true"
    if horizon_hours:
        counts += f" AND e.ts <= u.ts + {horizon_hours * HOUR}"
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    connection.execute("CREATE TABLE events (position, user, event, ts, variant, bot, revenue)")
    connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    connection.execute("CREATE INDEX by_user ON events (user)")
    window = {"since": _seconds(since) if since else 0, "until": _seconds(until) if until else 1e18}
    units = [
        dict(row)
        for row in connection.execute(_UNITS.format(clock="ts" if timed else "position", counts=counts), window)
    ]
    connection.close()
    clock = _seconds(until) if until else max((row[3] for row in rows), default=0)
    counted = [unit for unit in units if not horizon_hours or unit["start"] + horizon_hours * HOUR <= clock]
    return counted, len(units) - len(counted)


def _seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
