"""The daemon behind a real nginx, which drops the port from the Host header."""

import shutil
import socket
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

import streamlearn
from tests import browser as browsers
from tests.postgres import free_port
from tests.program import Program, wait_until
from tests.server.daemon import Daemon, assert_problem

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass %s;
            proxy_set_header Host $host;
        }
    }
}
"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("needs nginx")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    with streamlearn.open(location := str(folder / "test.db")) as db:
        db.create("s", "beta", "won")
        db.feed("s", [{"won": 1}] * 3)

    def listens():
        assert proxy.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with Daemon(Program(location, folder), "--allow-host", "learn.test") as daemon:
        (folder / "nginx.conf").write_text(CONFIGURATION % (port, daemon.url))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                wait_until(listens)
                yield port
            finally:
                proxy.terminate()


def test_the_dashboard_works(port):
    if not browsers.program():
        pytest.skip("needs chromium")
    with browsers.chromium() as browser:
        page = browser.new_page()
        faults = browsers.watch(page, url := f"http://127.0.0.1:{port}")
        page.goto(f"{url}/#model=s")
        expect(page.get_by_role("group", name="Posteriors", exact=True)).to_contain_text("80.0%", timeout=60_000)
        assert faults == []


def test_other_origins_are_still_refused(port):
    def ask(origin, **headers):
        headers |= {"host": f"learn.test:{port}", "origin": origin}
        return httpx.post(f"http://127.0.0.1:{port}/models/s/posterior", json={}, headers=headers, trust_env=False)

    assert ask(f"http://learn.test:{port}").status_code == 200
    assert ask(f"https://learn.test:{port}", **{"sec-fetch-site": "same-origin"}).status_code == 200
    assert_problem(ask("https://learn.test:3000", **{"sec-fetch-site": "same-site"}), 403, "other origins")
    for origin in "http://other.test", "http://learn.test.other.test:80", "http://learn.test:a", "null":
        assert_problem(ask(origin), 403, "other origins")


def test_the_client_feeds_a_file_larger_than_nginx_takes_at_once(port, tmp_path):
    (path := tmp_path / "events.csv").write_text("won,note\n" + "".join(f"1,{n:0100}\n" for n in range(30_000)))
    with streamlearn.open(f"http://127.0.0.1:{port}") as db:
        db.create("large", "beta", "won")
        assert db.feed("large", path).accepted == db.posterior("large").posteriors[0].n == 30_000
