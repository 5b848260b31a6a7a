"""The memory for bodies, with uploads whose every piece comes when the test says."""

import asyncio

import pytest

from streamlearn.server import memory
from streamlearn.server.problems import HttpError

LIMIT = 2**16


class Upload:
    def __init__(self, reader):
        self._pieces, self.room = asyncio.Queue(), memory.Upload()
        self.body = asyncio.create_task(reader.read({}, self._pieces.get, self.room))

    def send(self, piece, more=False):
        self._pieces.put_nowait({"type": "http.request", "body": piece, "more_body": more})
        return self


async def filled(more):
    """A reader all of whose room is taken, by bodies that lack their end or else are whole."""
    reader = memory.BodyReader(LIMIT, 60)
    uploads = [Upload(reader).send(b"a" * (LIMIT - 1), more) for _ in range(4)]
    await asyncio.sleep(0)
    return reader, uploads


async def status(upload):
    with pytest.raises(HttpError) as raised:
        await upload.body
    return raised.value.status


def test_a_stalled_upload_gives_way_and_no_more_than_must(monkeypatch):
    monkeypatch.setattr(memory, "_PAUSE_SECONDS", -1)

    async def run():
        reader, (first, *others) = await filled(more=True)
        assert await Upload(reader).send(b"b" * (LIMIT // 2)).body == b"b" * (LIMIT // 2)
        assert await status(first) == 408
        assert [await upload.send(b"z").body for upload in others] == [b"a" * (LIMIT - 1) + b"z"] * 3

    asyncio.run(run())


@pytest.mark.parametrize(("more", "pause"), [(True, 600), (False, -1)])
def test_bodies_that_are_flowing_or_whole_keep_their_room(monkeypatch, more, pause):
    monkeypatch.setattr(memory, "_PAUSE_SECONDS", pause)

    async def run():
        reader, uploads = await filled(more)
        assert await status(Upload(reader).send(b"b" * LIMIT)) == 503
        assert await Upload(reader).send(b"small").body == b"small"
        await uploads[0].send(b"").body
        reader.release(uploads[0].room)
        assert await Upload(reader).send(b"b" * LIMIT).body == b"b" * LIMIT

    asyncio.run(run())
