"""A bare ASGI application: no model, and for an event one durable insert. `floor.py DATABASE PORT`."""

import sqlite3
import sys

import uvicorn

log = sqlite3.connect(sys.argv[1], isolation_level=None)
log.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (body BLOB)")


async def app(scope, receive, send):
    body = (await receive())["body"]
    if scope["path"].endswith("/events"):
        log.execute("INSERT INTO events VALUES (?)", [body])
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), lifespan="off", access_log=False, log_level="warning")
