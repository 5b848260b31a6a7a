"""The dashboard, in a real browser, on a real daemon."""

import os
import re
from urllib.parse import urlencode

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import streamlearn
from streamlearn.plots.chart import COLOURS
from tests import browser as browsers
from tests.program import Program, wait_until
from tests.server.daemon import Daemon, assert_problem
from tests.service.test_terms_by_key import EFFECTS, create_seasons, effects_in

AWKWARD = [
    "<script>alert(1)</script>",
    '<a href="/healthz">a</a><br><b>%{x}',
    "<img src=x onerror=alert(1)>",
    "$x^$ &amp; #a=b&c",
    "שלום \u202eעולם",
    "x" * 1000,
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    return Program(str(folder / "test.db"), folder)


@pytest.fixture(scope="module")
def db(cli):
    random = np.random.default_rng(0)
    arms, x = random.integers(2, size=1000), random.random(60)
    with streamlearn.open(cli.location) as db:
        db.create("test", "beta", "won", by="arm")
        db.feed("test", pl.DataFrame({"arm": np.array(["a", "b"])[arms], "won": random.random(1000) < 0.3 + arms / 20}))
        db.create("line", "regression", "y ~ poly(x, 2)")
        db.create("growth", "regression", "log(size) ~ x", time="when", stream="line")
        db.create("joint", "gaussian", "x + y", stream="line")
        y, days = 2 * x + random.normal(0, 0.2, 60), 1.7e9 + 86400 * np.arange(60)
        db.feed("line", pl.DataFrame({"x": x, "y": y, "size": np.exp(10 * y), "when": days}))
        db.create("many", "beta", "won", by=["shop", "user"])
        db.feed("many", [{"shop": f"s{i % 100}", "user": f"Usér{i}", "won": i % 2} for i in [*range(300), 120, 120]])
        yield db


@pytest.fixture(scope="module")
def daemon(cli, db):
    with Daemon(cli) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def browser():
    if not browsers.program():
        pytest.skip("needs chromium")
    with browsers.chromium() as browser:
        yield browser


def new_page(browser, daemon):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.faults = browsers.watch(page, daemon.url)
    page.visit = lambda **view: page.goto(f"{daemon.url}/#{urlencode(view)}")
    return page


@pytest.fixture(scope="module")
def shared_page(browser, daemon):
    """One for most tests, since loading the chart script costs more than a test does."""
    with new_page(browser, daemon) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    shared_page.emulate_media(color_scheme="light")
    leave(shared_page)
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    faults, shared_page.faults[:] = list(shared_page.faults), []
    assert faults == []


def leave(page):
    """For the home page, which ends every request of a model's."""
    page.visit()
    expect(page.get_by_role("heading", level=1)).to_have_text("Streams")


def tolerate(page, pattern):
    page.faults[:] = [fault for fault in page.faults if not re.search(pattern, fault)]


def fact(page, label):
    return page.locator(f".facts dt:text-is('{label}') + dd")


def rows(page, table):
    return page.get_by_role("group", name=table, exact=True).locator("tbody tr")


def cells(page, table):
    return rows(page, table).evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def numbers(texts):
    return [float(number) for text in texts for number in text.replace(",", "").replace("−", "-").split(" to ")]


def three_digits(*figures):
    return pytest.approx(figures, rel=5e-3)


def drawn(page):
    """The outline of each mark, once the picture has settled."""
    expect(page.locator(".panels .mark").first).to_be_attached()
    expect(page.locator(".waiting")).to_have_count(0)
    return page.locator(".panels .mark").evaluate_all("marks => marks.map(mark => mark.innerHTML)")


def tab_to(page, selector):
    wait_until(lambda: page.keyboard.press("Tab") or page.locator(f"{selector}:focus").count())


def test_the_page_follows_events_until_the_model_is_dropped(page, daemon, db):
    db.create("live", "beta", "won")
    page.get_by_role("region", name="live").get_by_role("listitem").get_by_role("link").click()
    expect(rows(page, "Posteriors")).to_contain_text("0.0250 to 0.975")
    prior = drawn(page)
    daemon.post([{"won": 1}] * 7 + [{"won": 0}, {"won": "perhaps"}], stream="live")
    expect(page.locator("nav .flowing")).to_have_text(re.compile(r"[\d.]+/s"))
    expect(fact(page, "At position")).to_have_text("8")
    assert cells(page, "Posteriors")[0][:2] == ["8", "0.800"]
    wait_until(lambda: drawn(page) != prior)

    page.locator(".about").get_by_role("link").click()
    expect(rows(page, "Rejected records")).to_contain_text("perhaps")
    assert cells(page, "Reasons") == [[reason, "1"] for reason in db.rejects("live").reasons]
    page.go_back()
    assert page.faults == []
    db.drop("live")
    expect(page.get_by_role("main")).to_contain_text("There is no model “live”")
    tolerate(page, "404")  # A question may be under way when the model goes.


def test_the_sliders_figures_are_those_of_posterior_at(page, cli, db):
    page.visit(model="test")
    expect(fact(page, "At position")).to_have_text("1,000")
    page.get_by_role("slider").fill("137")
    expect(fact(page, "At position")).to_have_text("137")
    expected = cli.json("posterior", "test", "--at", 137)["posteriors"]
    for row, entry in zip(cells(page, "Posteriors"), expected, strict=True):
        assert row[0] == entry["key"]["arm"]
        assert numbers(row[1:]) == three_digits(entry["n"], entry["mean"], entry["sd"], *entry["interval"])

    page.get_by_label("Control").select_option("a")
    expect(page.get_by_role("columnheader", name="Lift", exact=True)).to_be_visible()
    expect(page).to_have_url(re.compile(r"#model=test&at=137&against\.arm=a$"))
    page.reload()
    expect(rows(page, "Standings")).to_have_count(2)
    shown, b = {row[0]: row for row in cells(page, "Standings")}, db.compare("test", at=137, against="a").keys[1]
    assert (shown["a"][4], shown["b"][1], shown["b"][4]) == ("control", f"{b.p_best:.1%}", f"{b.p_beats_control:.1%}")
    expect(page.locator(".verdict")).to_have_text(db.compare("test", at=137, against="a").verdicts[0].text)


def test_each_effect_stands_under_its_own_term(page, db):
    create_seasons(db)
    page.visit(model="seasons")
    expect(rows(page, "Posteriors")).to_have_count(3)
    titles = page.get_by_role("group", name="Posteriors", exact=True).get_by_role("columnheader").all_text_contents()
    assert titles[2:-2] == ["1", "temp", *(f"C(month)[{month}]" for month in (1, 2, 3, 4, 9, 10, 12))]
    shown = {
        (row[0], term): cell
        for row in cells(page, "Posteriors")
        for term, cell in zip(titles[2:-2], row[2:-2], strict=True)
        if cell != "–"
    }
    assert effects_in({at: cell.replace("−", "-") for at, cell in shown.items()}) == pytest.approx(EFFECTS, rel=5e-3)
    leave(page)
    db.drop("seasons", stream=True)


def test_inputs_are_held_at_their_means_and_levels_are_compared(page, db):
    create_seasons(db)
    db.create("months", "regression", "y ~ temp + C(season)", stream="seasons")
    page.visit(model="seasons")
    expect(rows(page, "Standings")).to_have_count(3)
    expect(page.get_by_text("held at their means over the keys compared")).to_be_visible()
    page.visit(model="months")
    page.get_by_label("Control").select_option("season=spring")
    expect(rows(page, "Standings")).to_have_count(3)
    autumn = db.compare("months", against="spring").keys[0]
    assert {row[0]: row[4] for row in cells(page, "Standings")}["spring"] == "control"
    assert numbers(cells(page, "Standings")[0][5:6])[0] == pytest.approx(autumn.difference, rel=5e-3)
    leave(page)
    db.drop("seasons", stream=True)


def test_a_late_answer_does_not_replace_a_newer_one(page):
    page.visit(model="test")
    expect(rows(page, "Posteriors")).to_have_count(2)
    held = []
    page.route("**/figures", lambda route: held.append(route))
    for position in ("100", "200", "300"):
        page.get_by_role("slider").fill(position)
    wait_until(lambda: page.title() and held)
    held[0].continue_()
    wait_until(lambda: page.title() and held[1:])
    rows(page, "Posteriors").get_by_role("link", name="b").click()
    wait_until(lambda: page.title() and held[2:])
    assert [route.request.post_data_json["ask"]["at"] for route in held] == [100, 300, 300]
    held[2].continue_()
    expect(rows(page, "Posteriors")).to_have_count(1)
    held[1].continue_()
    drawn(page)
    assert [row[0] for row in cells(page, "Posteriors")] == ["b"]


def test_a_model_appears_once_it_has_caught_up_with_a_backfill(page, cli, db):
    (file := cli.folder / "past.csv").write_text("won\n1\n1\n0\n")
    db.create("early", "beta", "won", stream="past")
    db.backfill("past", file)
    db.create("late", "poisson", "won", stream="past")
    page.visit(model="late")
    expect(page.locator(".problem:visible")).to_have_text([re.compile("has not learned from the backfill")])
    db.backfill("past")
    expect(fact(page, "Learned from")).to_have_text("3")
    assert drawn(page)
    leave(page)
    tolerate(page, "422")


def test_options_are_named_as_the_page_names_them(page):
    page.visit(model="many")
    expect(page.get_by_role("region", name="Picture")).to_contain_text("the option “Keys drawn” shows others")
    page.visit(model="many", since="a --top")
    expect(page.locator(".problem:visible")).to_have_text([re.compile("option “Since”.*'a --top'")])
    leave(page)
    tolerate(page, "422")


def test_awkward_keys_stay_text(page, db):
    db.create("odd", "beta", "won", by="<i>key")
    db.feed("odd", [{"<i>key": key, "won": won} for key in AWKWARD for won in (0, 1, AWKWARD[2])])
    page.visit(model="odd", kind="intervals")
    expect(page.locator(".plot .name")).to_have_count(len(AWKWARD))
    assert set(AWKWARD[:4]) < set(page.locator(".plot .name").all_text_contents())
    for table in ("Posteriors", "Standings", "Predictions"):
        assert sorted(row[0] for row in cells(page, table)) == sorted(AWKWARD)
    page.locator(".plot").hover()
    expect(page.locator(".readout")).to_be_visible()
    assert page.locator("main :is(script, img, b, i, br, svg a)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    rows(page, "Posteriors").get_by_role("link", name=AWKWARD[3]).click()
    expect(rows(page, "Posteriors")).to_have_count(1)
    assert cells(page, "Posteriors")[0][:2] == [AWKWARD[3], "2"]
    page.visit(stream="odd")
    expect(rows(page, "Rejected records").last).to_contain_text(AWKWARD[2])


def test_search_and_comparison_among_many_keys(page):
    page.visit(model="many")
    expect(page.get_by_role("region", name="Comparison")).to_contain_text("300 keys are too many to compare")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("region", name="Keys")).to_contain_text("11 to 20 of 300 keys")
    page.get_by_role("searchbox").fill("USE\u0301R12")
    expect(page.get_by_role("region", name="Keys")).to_contain_text("1 to 10 of 11 keys")
    assert [row[1] for row in cells(page, "Posteriors")[:2]] == ["Usér12", "Usér120"]  # Exact, then most events
    rows(page, "Posteriors").get_by_role("link", name="s20").click()
    expect(rows(page, "Standings")).to_have_count(3)
    assert [row[0] for row in cells(page, "Standings")] == ["Usér20", "Usér220", "Usér120"]
    page.get_by_label("Lower is better").check()
    expect(rows(page, "Standings").first).to_contain_text("Usér120")


def test_a_prediction_by_keyboard_on_a_dark_phone(page, db):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.visit(model="line")
    drawn(page)
    tab_to(page, "[type=range]")
    page.keyboard.press("ArrowLeft")
    tab_to(page, "[required]")
    page.keyboard.type("0.5")
    page.keyboard.press("Tab")
    for _ in range(2):  # What was typed outlasts a poll.
        page.wait_for_event("response", lambda response: response.url.endswith("/overview"))
    page.keyboard.press("Enter")
    expect(rows(page, "Predictions")).to_have_count(1)
    found = db.predict("line", {"x": 0.5}, at=59).predictions[0]
    assert numbers(cells(page, "Predictions")[0]) == three_digits(found.mean, *found.interval, *found.mean_interval)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) < 50
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("x\n")
    expect(page.get_by_role("region", name="Prediction")).to_contain_text("x is not a number")


@pytest.mark.parametrize("model", ["test", "growth", "joint"])
def test_every_kind_is_drawn(page, db, model):
    page.visit(model=model)
    for kind in db.chart(model).kinds:
        chart = db.chart(model, kind=kind)
        page.get_by_role("link", name=kind).click()
        expect(page.get_by_role("region", name="Picture").get_by_role("heading")).to_have_text(chart.title)
        marks = [mark for panel in chart.panels for mark in panel.marks]
        assert len(drawn(page)) == len(marks)


def test_a_token_is_asked_for_and_an_absent_daemon_is_named(browser, cli, db):
    with (
        Daemon(cli, env=os.environ | {"STREAMLEARN_READ_TOKEN": "look-only"}) as daemon,
        new_page(browser, daemon) as page,
    ):
        assert_problem(daemon.http.get("/overview"), 401, "token")
        assert_problem(daemon.http.post("/models/test/figures", json={}), 401, "token")
        page.visit(model="test", at=5000)
        page.get_by_label("Token", exact=True).fill("wröng")
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_contain_text("does not accept that token")
        page.keyboard.type("look-only\n")
        expect(page.get_by_role("main")).to_contain_text("Position 5,000 is past the end")
        page.reload()
        expect(page.locator(".problem:visible")).to_have_count(1)
        assert "look-only" not in page.url + page.content()
        assert daemon.stop() == 0
        expect(page.locator("#trouble")).to_contain_text("The daemon does not answer")
    tolerate(page, "401|422|ERR_CONNECTION|ERR_EMPTY")
    assert page.faults == []


def test_the_files_are_compressed_cacheable_and_under_a_strict_policy(daemon):
    policy = daemon.http.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    sources = {name: allowed for name, *allowed in map(str.split, policy.split(";"))}
    assert all(allowed in (["'none'"], ["'self'"]) for allowed in sources.values())
    script = daemon.http.get("/static/plot.js")
    assert script.num_bytes_downloaded < len(script.content) / 2
    assert script.headers["cache-control"] == "no-cache"
    assert daemon.http.get(script.url, headers={"if-none-match": script.headers["etag"]}).status_code == 304
    assert daemon.http.get("/overview").headers["cache-control"] == "no-store"
    assert_problem(daemon.http.get("/static/files.py"), 404, "no route")
    style = daemon.http.get("/static/style.css").text
    assert all(f"--colour-{number}: {colour.lower()};" in style for number, colour in enumerate(COLOURS))


def test_the_chart_route_answers_as_python_does(daemon, db):
    answer = daemon.http.post("/models/many/chart", json={"inputs": [{"shop": "s3"}], "kind": "intervals", "at": 250})
    assert answer.json() == db.chart("many", {"shop": "s3"}, kind="intervals", at=250).model_dump(mode="json")
    assert_problem(daemon.http.post("/models/test/chart", json={"kind": "pie"}), 422, "kind")
    assert "/models/{name}/chart" in daemon.http.get("/openapi.json").json()["paths"]
