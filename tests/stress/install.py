"""python -m tests.stress.install [wheel|sdist|git]...

Installs streamlearn without extras in an empty environment outside the checkout, and uses it where neither the
package's folder nor the home folder can be written. Root could write to both, so it runs the commands as nobody.
The git URL gives the last commit; the wheel and the sdist are built from the files as they stand.
"""

import argparse
import json
import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.program import ROOT, wait_until

WAYS = ("wheel", "sdist", "git")
EVENTS = "shop,won,x,y\na,1,1,2\na,1,2,4\nb,0,3,6\n"
EXTRAS = {
    "plot": "plot rate --output rate.png",
    "postgres": "--db postgresql:///none?host=/nonexistent status",
    "kafka": "feed s kafka://127.0.0.1:{port}/none",
    "dask": "backfill s events.csv --dask local",
}
EXTRAS_IN_PYTHON = {
    "pandas": "import streamlearn; streamlearn.open().models().to_pandas()",
    "river": "import streamlearn.river",
    "sklearn": "import streamlearn.sklearn",
}
NOBODY = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
UNPRIVILEGED = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []} if NOBODY else {}


def uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, words)], check=True)


def interpreter():
    """One that the unprivileged user can run, which one under root's home is not."""
    for python in (Path(sys.executable).resolve(), "/usr/local/bin/python3", "/usr/bin/python3"):
        with suppress(OSError, subprocess.CalledProcessError):
            check = "import sqlite3, sys; sys.exit(sys.version_info < (3, 11))"
            subprocess.run([python, "-I", "-c", check], check=True, cwd="/", **UNPRIVILEGED)
            return python
    sys.exit("Found no Python 3.11 or later that the user nobody may run; install python3, or do not run this as root.")


def requirement(way, folder):
    if way == "git":
        return f"streamlearn @ git+{ROOT.as_uri()}"
    uv("build", f"--{way}", "--out-dir", folder / "dist", ROOT)
    return next((folder / "dist").glob("streamlearn-*"))


class Installation:
    def __init__(self, way, folder):
        self.venv, self.home, self.work = folder / "venv", folder / "home", folder / "work"
        uv("venv", "--python", interpreter(), "--no-project", self.venv)
        copies = ["--link-mode", "copy", "--compile-bytecode"]  # As pip does; links would share modes with uv's cache.
        uv("pip", "install", "--python", self.venv, *copies, requirement(way, folder))
        self.home.mkdir()
        self.work.mkdir()
        folder.chmod(0o755)
        subprocess.run(["chmod", "-R", "a+rX,a-w", self.venv, self.home], check=True)
        if NOBODY:
            os.chown(self.work, NOBODY.pw_uid, NOBODY.pw_gid)
        environment = {"PATH": str(self.venv / "bin"), "HOME": str(self.home), "LANG": "C.UTF-8"}
        environment["TMPDIR"] = str(self.work)
        self._as = {"cwd": self.work, "env": environment, "text": True, "stdin": subprocess.DEVNULL, **UNPRIVILEGED}

    def run(self, *words, status=0):
        start = time.monotonic()
        done = subprocess.run(words, capture_output=True, timeout=600, **self._as)
        print(f"{time.monotonic() - start:6.1f} s  {' '.join(words)[:100].splitlines()[0]}", flush=True)
        assert done.returncode == status, done.stderr
        return done

    def json(self, line, compiles=False):
        done = self.run("streamlearn", *line.split(), "--json")
        assert re.fullmatch("Note: Compiling .*\n" if compiles else "", done.stderr), done.stderr
        return json.loads(done.stdout)

    def start(self, line, log):
        return subprocess.Popen(["streamlearn", *line.split()], stdout=log, stderr=log, **self._as)


def check_files(installed):
    script = (
        "import os, streamlearn as s; print(*s.__path__, *(os.access(p, os.W_OK) for p in (*s.__path__, '../home')))"
    )
    package, *writable = installed.run("python", "-c", script).stdout.rsplit(maxsplit=2)
    assert Path(package).is_relative_to(installed.venv), package
    assert writable == ["False", "False"]
    assert (Path(package) / "py.typed").is_file()
    megabytes = sum(path.lstat().st_size for path in installed.venv.rglob("*")) / 2**20
    print(f"The environment takes {megabytes:.0f} MB.", flush=True)


def check_commands(installed):
    (installed.work / "events.csv").write_text(EVENTS)
    (installed.work / "events.csv").chmod(0o644)
    installed.json("create rate beta won --by shop --stream s")
    installed.json("create line regression y~x-1 --prior alpha=1,beta=4 --stream s")
    assert installed.json("feed s events.csv", compiles=True)["accepted"] == 3
    assert installed.json("replay s")["position"] == 3  # The same kernels, from the temporary folder
    assert [entry["mean"] for entry in installed.json("posterior rate")["posteriors"]] == [3 / 4, 1 / 3]
    [prediction] = installed.json("predict line x=57", compiles=True)["predictions"]
    assert abs(prediction["mean"] - 112) < 1e-12  # The slope is 4·Σxy / (1 + 4·Σx²) = 112 / 57.
    assert [model["rows"] for model in installed.json("publish", compiles=True)["models"]] == [1, 2]


def check_daemon(installed):
    path = installed.work / "daemon.log"
    with path.open("w") as log, installed.start("serve --port 0", log) as daemon:
        try:
            wait_until(lambda: "Listening" in path.read_text() or daemon.poll() is not None, seconds=600)
            assert daemon.poll() is None, path.read_text()
            url = httpx.URL(json.loads(path.read_text().splitlines()[0])["url"])
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
                event = {"shop": "b", "won": 1, "x": 4, "y": 8}
                assert http.post("/streams/s/events", json=event).json()["position"] == 4
                assert http.get("/models/rate/posterior").json()["posteriors"][1]["mean"] == 1 / 2
                page = http.get("/").raise_for_status()
                linked = re.findall(r'(?:src|href)="([^"#]+)"', page.text)
                assert page.headers["content-type"].startswith("text/html") and linked
                for target in linked:
                    assert http.get(target).raise_for_status().content
            check_extras(installed, url.port)
        finally:
            daemon.send_signal(signal.SIGTERM)
    assert daemon.returncode == 0, path.read_text()


def check_extras(installed, port):
    """The one address among them is our own daemon's, should a command get as far as connecting."""
    for extra, line in EXTRAS.items():
        said = installed.run("streamlearn", *line.format(port=port).split(), status=1).stderr
        assert said.endswith(f"pip install 'streamlearn[{extra}]'.\n") and said.count("\n") == 1, said
    for extra, script in EXTRAS_IN_PYTHON.items():
        assert f"pip install 'streamlearn[{extra}]'" in installed.run("python", "-c", script, status=1).stderr


def check_replay(installed):
    replayed = installed.json("replay s")
    assert (replayed["position"], [model["matches"] for model in replayed["models"].values()]) == (4, [True, True])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"any of {', '.join(WAYS)}; by default all")
    ways = parser.parse_args().ways or WAYS
    if unknown := set(ways) - set(WAYS):
        parser.error(f"there is no way {unknown.pop()!r}")
    for way in ways:
        print(f"Installing from the {way}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            installed = Installation(way, Path(folder).resolve())
            for check in (check_files, check_commands, check_daemon, check_replay):
                check(installed)
        print(f"The {way} works.", flush=True)


if __name__ == "__main__":
    main()
