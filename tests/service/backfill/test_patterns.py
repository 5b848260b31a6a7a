"""Which files a backfill's folders and patterns stand for, on disk and on S3."""

import io
import json
from uuid import uuid4

import boto3
import fsspec
import pytest

from streamlearn.errors import InputError
from tests.program import sqlite_only
from tests.s3 import s3_server
from tests.service.backfill.history import MODELS, counts, create, rows

pytestmark = sqlite_only


@pytest.fixture(scope="module")
def s3():
    with s3_server() as endpoint:
        client = boto3.client("s3", endpoint_url=endpoint)
        assert fsspec.filesystem("s3").s3.meta.endpoint_url == endpoint
        yield client
        client.close()


class Lake:
    """A folder or bucket, written to behind the back of the backfill's own file system."""

    def __init__(self, root, write):
        self.root, self.write, self._rows = root, write, 0

    def add(self, *names, count=10):
        for name in names:
            rows(count, self._rows).write_parquet(data := io.BytesIO())
            self.write(name, data.getvalue())
            self._rows += count


@pytest.fixture(params=["disk", "s3"])
def lake(request, tmp_path, db):
    create(db, models={"rate": MODELS["rate"]})
    if request.param == "s3":
        client, bucket = request.getfixturevalue("s3"), uuid4().hex
        client.create_bucket(Bucket=bucket)
        return Lake(f"s3://{bucket}", lambda name, data: client.put_object(Bucket=bucket, Key=name, Body=data))

    def write(name, data):
        (path := tmp_path / "lake" / name).parent.mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(data)

    return Lake(f"{tmp_path}/lake", write)


@pytest.mark.parametrize("pattern", ["h/**/*.parquet", "h/**", "h/*", "h/*/*", "h", "*/**/*.parquet"])
def test_drafts_are_no_part_of_a_data_set(db, lake, pattern):
    lake.add("h/day=1/a.parquet", "h/_day=2/a.parquet")
    drafts = "_temporary/0/task/a.parquet", ".spark-staging-7/day=1/a.parquet", "day=1/_temporary/a.parquet"
    drafts += "day=1/_tmp.a.parquet", "day=1/.a.parquet", "day=1/b.parquet._COPYING_", "day=1/b.parquet.tmp"
    lake.add(*(f"h/{name}" for name in drafts))
    for mark in "h/_SUCCESS", "h/day=1_$folder$", "h/day=1/":
        lake.write(mark, b"")
    done = db.backfill("s", f"{lake.root}/{pattern}")
    assert (done.files, done.accepted) == (2, 20)


@pytest.mark.parametrize("pattern", ["_old", "_old/*/*.parquet", "_*/a/*.parquet", "**/_old/**/*.parquet"])
def test_a_pattern_may_spell_a_hidden_name(db, lake, pattern):
    lake.add("_old/a/a.parquet", "_old/_temporary/a.parquet")
    assert db.backfill("s", f"{lake.root}/{pattern}").accepted == 10


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_no_folder_or_pattern_reaches_into_a_table(db, lake, log, kind):
    lake.add("t/day=1/a.parquet", "plain/a.parquet")
    lake.write(f"t/{log}", b"")
    for pattern in "t", "t/day=1", "t/**/*.parquet", "t/day=1/*.parquet", "**/*.parquet", "*/*/a.parquet":
        with pytest.raises(InputError, match=f"{kind} table also hold rows that were since changed or deleted"):
            db.backfill("s", f"{lake.root}/{pattern}")
    assert db.backfill("s", f"{lake.root}/p*/*.parquet", f"{lake.root}/t/day=1/a.parquet").accepted == 20


def test_a_file_that_a_delta_table_has_given_up_is_refused_by_name(db, lake):
    lake.add("t/old one.parquet", "t/thinned.parquet", "t/new.parquet")
    commits = [
        [{"add": {"path": "old%20one.parquet"}}, {"add": {"path": "thinned.parquet"}}],
        [{"remove": {"path": "old%20one.parquet"}}, {"add": {"path": "new.parquet"}}],
        [{"add": {"path": "thinned.parquet", "deletionVector": {"cardinality": 1}}}],
    ]
    for number, actions in enumerate(commits):
        lake.write(f"t/_delta_log/{number:020}.json", "\n".join(map(json.dumps, actions)).encode())
    for name in "old one.parquet", "thinned.parquet":
        with pytest.raises(InputError, match=f"{name}: This file of a Delta Lake table holds rows that were since"):
            db.backfill("s", f"{lake.root}/t/new.parquet", f"{lake.root}/t/{name}")
    assert db.backfill("s", f"{lake.root}/t/new.parquet").accepted == 10


@pytest.mark.parametrize("pattern", ["h/*.parquet", "h/**/*.parquet", "h"])
def test_a_second_backfill_in_one_process_sees_new_files(db, lake, pattern):
    lake.add("h/a.parquet")
    assert db.backfill("s", f"{lake.root}/{pattern}").accepted == 10
    lake.add("h/b.parquet", count=7)
    assert (db.backfill("s", f"{lake.root}/{pattern}").accepted, counts(db)) == (7, 17)


def test_a_second_backfill_in_one_process_sees_that_a_file_has_grown(db, lake):
    for total, new in (10, 10), (25, 15):
        lake.write("h/a.csv", rows(25).head(total).write_csv().encode())
        assert db.backfill("s", f"{lake.root}/h/*.csv").accepted == new


def test_a_link_into_a_table_is_refused(db, tmp_path):
    for folder in "_delta_log", "day=1":
        (tmp_path / "table" / folder).mkdir(parents=True)
    (tmp_path / "table/day=1/a.csv").write_text("won\n1\n")
    (tmp_path / "latest").symlink_to(tmp_path / "table/day=1")
    db.create("linked", "beta", "won")
    with pytest.raises(InputError, match="The files of a Delta Lake table"):
        db.backfill("linked", tmp_path / "latest/*.csv")
