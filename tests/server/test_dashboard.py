"""The dashboard, in a real browser, on a real daemon."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import streamlearn
from streamlearn.plots.chart import COLOURS
from tests import browser as browsers
from tests.kafka import Cluster
from tests.postgres import Server, programs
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

PARTS = ["boots", "gloves", "hats"]
BAR = [(".zero", "x1"), ("circle", "cx"), (".span", "x1"), (".span", "x2")]
PHONE, LAPTOP = {"width": 360, "height": 700}, {"width": 1280, "height": 720}
SET_HIDDEN = """value => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""  # A headless browser never hides a tab.
OUTAGE = "503|ERR_CONNECTION|ERR_EMPTY"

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
        db.create("paid", "beta", "bought", by="page", unit="user", stream="shop")
        db.create("spent", "gaussian", "spent", by="page", stream="shop")
        db.create("visitors", "beta", "bought", by=["user", "page"], stream="shop")
        is_new = np.arange(4000) % 2
        visits = {"user": np.arange(4000) % 3999, "page": np.array(["old", "new"])[is_new]}
        outcomes = {"bought": random.random(4000) < 0.3 + is_new / 10, "spent": random.normal(2.5e6, 1e6, 4000)}
        db.feed("shop", pl.DataFrame(visits | outcomes))
        create_seasons(db)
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
    """One serves most tests, since a new page costs more than a test does."""
    with new_page(browser, daemon) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.set_viewport_size(LAPTOP)
    shared_page.emulate_media(color_scheme="light")
    shared_page.mouse.move(0, 0)
    leave(shared_page)
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    faults, shared_page.faults[:] = list(shared_page.faults), []
    assert faults == []


def leave(page):
    """Go to a page that asks the daemon nothing."""
    page.visit(model="nowhere")
    expect(page.get_by_role("heading")).to_have_text("Not found")


def tolerate(page, pattern):
    page.faults[:] = [fault for fault in page.faults if not re.search(pattern, fault)]


def fact(page, label):
    return page.locator(f".facts dt:text-is('{label}') + dd")


def rows(page, table):
    return page.get_by_role("group", name=table, exact=True).locator("tbody tr")


def cells(page, table):
    """The first line of each cell."""
    first_lines = "row => [...row.cells].map(cell => cell.firstChild?.textContent ?? '')"
    return rows(page, table).evaluate_all(f"rows => rows.map({first_lines})")


def column(page, table, title):
    """The cells under a title, by the first cell of their row."""
    titles = rows(page, table).first.locator("td").evaluate_all("cells => cells.map(cell => cell.dataset.title)")
    place = next(place for place, found in enumerate(titles) if found.startswith(title))
    return {row[0]: row[place] for row in cells(page, table)}


def numbers(texts):
    parts = [part for text in texts for part in text.replace(",", "").replace("−", "-").split(" to ")]
    return [float(part.replace("%", "e-2")) for part in parts]


def three_digits(*figures):
    return pytest.approx(figures, rel=5e-3)


def drawn(page):
    """The outline of each mark, once the picture has settled."""
    expect(page.locator(".panels .mark").first).to_be_attached()
    expect(page.locator(".waiting")).to_have_count(0)
    return page.locator(".panels .mark").evaluate_all("marks => marks.map(mark => mark.innerHTML)")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def fits_the_width(page):
    return page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)")


def next_poll(page):
    page.wait_for_event("response", lambda response: response.url.endswith("/overview"))


class Clock:
    """The page's clock, which stands still but for `tick`. So a minute of polls takes a moment."""

    def __init__(self, page):
        self._page = page
        page.clock.install(time=0)
        page.clock.pause_at(1000)

    def tick(self, polls=1, seconds=1):
        for _ in range(polls):
            before = wait_until(self._last_poll)
            self._page.clock.fast_forward(1000 * seconds)
            wait_until(lambda: self._last_poll() != before)  # noqa: B023

    def _last_poll(self):
        return self._page.evaluate("import('./static/api.js').then(({ connection }) => connection.now)")


def tab_to(page, selector):
    wait_until(lambda: page.keyboard.press("Tab") or page.locator(f"{selector}:focus").count())


def test_the_page_follows_events_until_the_model_is_dropped(page, daemon, db):
    db.create("live", "beta", "won")
    page.visit()
    page.get_by_role("region", name="live").get_by_role("listitem").get_by_role("link").click()
    expect(page.get_by_role("heading", name="No events yet")).to_be_visible()
    prior = drawn(page)
    daemon.post([{"won": 1}] * 7 + [{"won": 0}, {"won": "perhaps"}], stream="live")
    expect(page.locator("nav .flowing")).to_have_text(re.compile(r"[\d.]+/s"))
    expect(fact(page, "At position")).to_have_text("8")
    assert cells(page, "Posteriors")[0][:2] == ["8", "80.0%"]
    expect(page.locator(".verdict")).to_contain_text("The probability of won is about 80.0%.")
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

    page.get_by_label("Control").select_option("b")
    expect(page).to_have_url(re.compile(r"#model=test&at=137&against\.arm=b$"))
    page.reload()
    expect(rows(page, "Standings")).to_have_count(2)
    compared = db.compare("test", at=137, against="b")
    assert column(page, "Standings", "Result") == {"b": "Control", "a": "Not sure yet"}
    assert column(page, "Standings", "P(best)")["a"] == f"{compared.keys[0].p_best:.1%}"
    expect(rows(page, "Standings").last).to_contain_text(f"{compared.keys[0].p_beats_control:.1%} to beat control")
    expect(page.locator(".verdict")).to_have_text(compared.verdicts[0].text)


def test_back_undoes_a_whole_move_of_the_slider(page):
    page.visit(model="test")
    expect(fact(page, "At position")).to_have_text("1,000")
    page.get_by_role("slider").fill("137")
    box = page.get_by_role("slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2, steps=5)
    page.mouse.up()
    expect(fact(page, "At position")).to_have_text("0")
    for position in "137", "1,000":
        page.go_back()
        expect(fact(page, "At position")).to_have_text(position)
    expect(page.get_by_role("button", name="Live", pressed=True)).to_be_visible()


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_the_first_screen_has_the_verdict_and_the_lift(page, db, size):
    page.set_viewport_size(size)
    page.visit(model="paid")
    compared = db.compare("paid", against="old")
    expect(page.locator(".verdict.decided")).to_have_text(compared.verdicts[0].text)
    row, new = rows(page, "Standings").last, compared.keys[0]
    for part in page.locator(".verdict"), *map(row.locator, [".key", ".change", ".lift", ".badge.better"]):
        expect(part).to_be_in_viewport(ratio=1)
    expect(row.locator(".change")).to_have_text("{:+.1%}{:+.1%} to {:+.1%}".format(new.lift, *new.lift_interval))
    zero, *places = (float(row.locator(shape).get_attribute(x)[:-1]) for shape, x in BAR)
    places = np.subtract(places, zero)
    assert np.divide(places, places[0]) == pytest.approx(np.divide([new.lift, *new.lift_interval], new.lift), abs=0.01)
    expect(page.locator(".glossary dt")).to_have_text(["Lift", "Result", "P(best)", "Expected loss"])
    assert fits_the_width(page)
    page.visit(stream="shop")
    for part in page.locator(".verdict").first, *map(rows(page, "Metrics").first.locator, [".key", ".change", ".lift"]):
        expect(part).to_be_in_viewport(ratio=1)
    assert fits_the_width(page)


def test_a_stream_with_an_experiment_shows_its_report(page, db):
    page.visit(stream="shop")
    expect(rows(page, "Metrics")).to_have_count(2)
    metrics = db.report("shop", against={"page": "old"}).metrics[:2]
    lifts = {metric.model: f"{metric.lift:+.1%}".replace("-", "−") for metric in metrics}
    assert column(page, "Metrics", "Lift") == lifts
    expect(page.locator(".verdict")).to_have_text([f"{metric.model}: {metric.verdict}" for metric in metrics])
    expect(region(page, "Report")).to_contain_text("Left out, since they have too many keys: visitors.")
    assert re.fullmatch(r"2\.\d\dM", column(page, "Metrics", "Value")["spent"])
    page.get_by_label("Lower is better for paid").check()
    expect(rows(page, "Metrics").first.locator(".badge")).to_have_text("Worse")
    page.get_by_label("Control").select_option("page=new")
    expect(rows(page, "Metrics").first.locator(".badge")).to_have_text("Better")
    page.visit(stream="line")
    expect(rows(page, "Models").first).to_contain_text("60")
    expect(region(page, "Report")).to_be_hidden()


def test_differences_take_the_place_of_lifts_below_zero(page, db):
    db.create("frost", "gaussian", "degrees", by="town")
    means = {"a": -9, "b": -8, "c": -5}
    db.feed("frost", [{"town": town, "degrees": mean + off} for town, mean in means.items() for off in (-1, 1) * 9])
    page.visit(model="frost")
    expect(rows(page, "Standings")).to_have_count(3)
    assert numbers(list(column(page, "Standings", "Difference").values())[1:]) == [4, 1]
    far, near = (float(dot.get_attribute("cx")[:-1]) - 50 for dot in page.locator(".lift circle").all())
    assert far / near == pytest.approx(4, rel=0.02)


def test_the_history_marks_a_change(page, db):
    db.create("river", "gaussian", "flow")
    db.feed("river", pl.DataFrame({"flow": np.random.default_rng(0).normal(np.repeat([10, 5], 100))}))
    page.visit(model="river", kind="history")
    expect(page.locator(".legend")).to_contain_text("change")
    marked = page.locator(".mark.line.reference path").get_attribute("d")
    ((top, bottom),) = re.findall(r"M([\d.]+),\S+ ([\d.]+),", marked)
    tick = page.locator(".x.tick", has_text="100").get_attribute("x")
    assert float(top) == float(bottom) == pytest.approx(float(tick), abs=10)


def test_numbers_are_written_for_people(page):
    cases = {
        "percent(0.190215, 0.0019)": "19.0%",
        "percent(0.190215, 0.0004)": "19.02%",
        "number(2525860.4)": "2.53M",
        "number(1097.75, 25)": "1,098",
        "number(1000000000.1666, 0.05)": "1,000,000,000.17",
        "number(-5.47813e-7)": "−5.48×10⁻⁷",
        "number(null)": "?",
        "gap(5.47813e-7, 'percent', 0.0019)": "< 0.01 points",
        "chance(0.99922)": "> 99.9%",
        "lift(-0.04312)": "−4.3%",
        "rate(0.0998)": "0.1/s",
    }
    calls = ", ".join(f"format.{call}" for call in cases)
    assert page.evaluate(f"import('./static/format.js').then(format => [{calls}])") == list(cases.values())


def test_a_units_notes_show_once(page):
    page.visit(model="paid")
    drawn(page)
    expect(page.get_by_text("also started under another key")).to_have_count(1)


def test_settings_are_read_as_people_write_them(page, db):
    page.visit(model="test", minimize=0)
    page.get_by_text("Options").click()
    page.get_by_label("Level").fill("90%")
    page.keyboard.press("Enter")
    expect(page.get_by_role("columnheader", name="90% interval", exact=True)).to_be_visible()
    intervals = [end for entry in db.posterior("test", level=0.9).posteriors for end in entry.interval]
    assert numbers(column(page, "Posteriors", "90%").values()) == three_digits(*intervals)
    expect(page.get_by_label("Lower is better")).not_to_be_checked()
    expect(page.locator(".verdict")).to_have_text(db.compare("test", level=0.9, against="a").verdicts[0].text)
    for view, words in [({"level": "most"}, "as 90% does"), ({"at": "1.5"}, "must be a whole number")]:
        page.visit(model="test", **view)
        expect(page.locator(".problem:visible")).to_have_text([re.compile(words)])


def test_long_keys_and_names_can_be_told_apart(page, db):
    name = "a_model_with_a_very_long_name_that_differs_only_at_its_end"
    urls = [f"https://example.com/campaigns/spring/{part}/index.html?from=the-weekly-newsletter" for part in PARTS]
    db.create(name, "beta", "clicks", trials="shown", by="url")
    db.feed(name, [{"url": url, "clicks": 290 - 80 * place, "shown": 9000} for place, url in enumerate(urls)])
    page.visit(model=name, kind="intervals")
    drawn(page)
    assert page.locator("nav [aria-current] small").bounding_box()["height"] < 25
    assert page.locator("nav [aria-current] bdi").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert fits_the_width(page)
    expect(region(page, "Verdict")).not_to_contain_text("1 event")  # That would belittle 9,000 trials.
    page.set_viewport_size(PHONE)
    assert page.get_by_role("navigation").bounding_box()["height"] < 60
    expect(rows(page, "Standings").nth(1).locator(".change")).to_be_in_viewport(ratio=1)
    assert [row[0] for row in cells(page, "Posteriors")] == urls
    for labels in page.locator(".plot .name"), rows(page, "Standings").locator(".key"), page.locator("select option"):
        expect(labels).to_contain_text([re.compile(part) for part in PARTS])
    page.visit(model=name, kind="density")
    expect(page.locator(".legend li")).to_contain_text(PARTS)


def test_what_is_pointed_at_or_selected_stays_put(page, daemon, db):
    db.create("race", "beta", "won", by="arm")
    db.feed("race", [{"arm": f"k{arm:02}", "won": 1} for arm in range(12)])
    page.visit(model="race")
    expect(rows(page, "Posteriors")).to_have_count(10)
    before = list(column(page, "Posteriors", "Events"))
    page.locator(".verdict").select_text()
    selected = page.evaluate("String(getSelection())")
    rows(page, "Posteriors").nth(1).get_by_role("link").hover()
    daemon.post([{"arm": "k11", "won": 0}] * 9 + [{"arm": "k05", "won": 0}] * 4, stream="race")
    expect(fact(page, "At position")).to_have_text("25")
    events = column(page, "Posteriors", "Events")
    assert (list(events), events["k05"]) == (before, "5")
    assert page.evaluate("String(getSelection())") == selected
    page.get_by_role("heading", level=1).click()
    expect(rows(page, "Posteriors").first).to_contain_text("k11")
    expect(page.locator(".verdict")).not_to_have_text(selected)


def test_an_erased_key_goes_even_from_under_the_pointer_and_the_slider_starts_where_the_log_does(page, db):
    db.create("private", "beta", "won", by="user")
    db.feed("private", [{"user": user, "won": won} for won in (0, 1) for user in ("ann", "bob", "cat")])
    page.visit(model="private")
    drawn(page)
    rows(page, "Posteriors").get_by_role("link", name="bob").hover()
    db.erase("private", {"user": "bob"})
    wait_until(lambda: "bob" not in page.content())
    assert list(column(page, "Posteriors", "Events")) == ["ann", "cat"]
    db.expire("private", at=4)
    expect(page.get_by_role("slider")).to_have_attribute("min", "4")


def test_each_effect_stands_under_its_own_term(page, db):
    page.visit(model="seasons")
    expect(rows(page, "Posteriors")).to_have_count(3)
    titles = page.get_by_role("group", name="Posteriors", exact=True).get_by_role("columnheader").all_text_contents()
    assert titles[2:-2] == ["intercept", "temp", *(f"C(month)[{month}]" for month in (1, 2, 3, 4, 9, 10, 12))]
    shown = {
        (row[0], term.replace("intercept", "1")): cell
        for row in cells(page, "Posteriors")
        for term, cell in zip(titles[2:-2], row[2:-2], strict=True)
        if cell != "–"
    }
    assert effects_in({at: cell.replace("−", "-") for at, cell in shown.items()}) == pytest.approx(EFFECTS, rel=5e-3)


def test_inputs_are_held_at_their_means_and_levels_are_compared(page, db):
    db.create("months", "regression", "y ~ temp + C(season)", stream="seasons")
    page.visit(model="seasons")
    expect(rows(page, "Standings")).to_have_count(3)
    expect(page.get_by_text("held at their means over the keys compared")).to_be_visible()
    page.visit(model="months")
    page.get_by_label("Control").select_option("season=spring")
    expect(rows(page, "Standings")).to_have_count(3)
    expect(rows(page, "Standings").first).to_contain_text("spring")
    autumn = db.compare("months", against="spring").keys[0]
    assert column(page, "Standings", "Result")["spring"] == "Control"
    assert numbers([column(page, "Standings", "Mean")["autumn"]]) == three_digits(autumn.mean)


def test_a_regression_on_many_levels_opens_with_its_picture_and_lists_them_in_order(page, db):
    db.create("hours", "regression", "y ~ C(hour)", prior="flat")
    db.feed("hours", [{"hour": hour, "y": 10 * hour + noise} for hour in range(12) for noise in (-1, 1)])
    page.visit(model="hours")
    expect(page.get_by_role("region").first).to_have_attribute("aria-label", "Picture")
    effects = column(page, "Terms", "Effect")
    assert list(effects) == ["intercept", *(f"C(hour)[{hour}]" for hour in range(12))]
    assert numbers(list(effects.values())[2:]) == list(range(10, 120, 10))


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
    assert set(AWKWARD[:4]) < set(column(page, "Standings", "Result"))
    for table in "Posteriors", "Predictions":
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
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("300 keys are too many to compare")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("region", name="Keys")).to_contain_text("11 to 20 of 300 keys")
    page.get_by_role("searchbox").fill("USE\u0301R12")
    expect(page.get_by_role("region", name="Keys")).to_contain_text("1 to 10 of 11 keys")
    assert [row[1] for row in cells(page, "Posteriors")[:2]] == ["Usér12", "Usér120"]  # Exact, then most events
    rows(page, "Posteriors").get_by_role("link", name="s20").click()
    expect(rows(page, "Standings")).to_contain_text(["Usér20", "Usér220", "Usér120"])
    page.get_by_label("Lower is better").check()
    expect(rows(page, "Standings").nth(1)).to_contain_text("Usér120")


def test_the_picture_and_the_verdict_follow_a_search(page):
    page.visit(model="many")
    for shop in 7, 31:
        users = [f"Usér{shop + hundreds}" for hundreds in (0, 100, 200)]
        page.get_by_role("searchbox").fill(f"s{shop}")
        expect(page.locator(".legend li")).to_contain_text(users)
        assert sorted(column(page, "Standings", "Result")) == sorted(users)
        expect(rows(page, "Standings").first).to_contain_text(users[0])
        expect(page.get_by_text("so the control is")).to_have_count(0)
        page.get_by_label("Control").select_option(users[2])
        rows(page, "Posteriors").get_by_role("link", name=users[1]).click()
        expect(rows(page, "Posteriors")).to_have_count(1)
        expect(rows(page, "Standings").first).to_contain_text(users[2])
    page.visit(model="many", **{"key.shop": "s8", "against.user": "Usér7"})
    expect(page.get_by_text("user=Usér7 has no events here, so the control is user=Usér8.")).to_be_visible()
    page.get_by_role("searchbox").fill("sér29")
    expect(page.locator(".verdict")).to_contain_text("The search finds more than one shop")
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_role("heading", level=2)).to_have_text(["No key matches the search", "Position"])


def test_a_prediction_stays_in_view_and_warns_of_an_unknown_value(page, db):
    page.set_viewport_size(PHONE)
    page.visit(model="seasons")
    for name, value in {"season": "Spring", "temp": "0.5", "month": "03"}.items():
        region(page, "Prediction").get_by_label(name).fill(value)
    page.keyboard.press("Enter")
    warnings = region(page, "Prediction").locator(".problem")
    expect(warnings).to_contain_text(["season='Spring'; the nearest known is season='spring'"])
    expect(rows(page, "Predictions")).to_be_in_viewport(ratio=1)
    region(page, "Prediction").get_by_label("season").fill("")
    page.keyboard.press("Enter")
    expect(rows(page, "Predictions")).to_have_count(3)
    expect(warnings).to_contain_text(["month='03'; the nearest known is month='3'"])
    expect(rows(page, "Predictions").first).to_be_in_viewport(ratio=1)
    page.visit(model="many", **{"input.shop": "S7"})
    expect(region(page, "Prediction").locator(".problem")).to_contain_text("shop='S7'; the nearest known is shop='s7'")


def test_a_prediction_by_keyboard_on_a_dark_phone(page, db):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.visit(model="line")
    drawn(page)
    page.get_by_role("slider").press("ArrowLeft")
    page.get_by_text("Options").focus()
    tab_to(page, "[required]")
    page.keyboard.type("0.5")
    page.keyboard.press("Tab")
    for _ in range(2):  # What was typed outlasts a poll.
        next_poll(page)
    page.keyboard.press("Enter")
    expect(rows(page, "Predictions")).to_have_count(1)
    found = db.predict("line", {"x": 0.5}, at=59).predictions[0]
    assert numbers(cells(page, "Predictions")[0]) == three_digits(found.mean, *found.mean_interval, *found.interval)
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


def test_a_picture_puts_values_where_its_axis_says_and_reads_them_out(page, db):
    page.visit(model="test", kind="intervals")
    drawn(page)
    ticks = page.locator(".x.tick").evaluate_all("ticks => ticks.map(t => [t.textContent, t.getAttribute('x')])")[1:-1]
    pixels = np.polyfit(numbers(text for text, _ in ticks), [float(x) for _, x in ticks], 1)
    entries = sorted(db.posterior("test").posteriors, key=lambda entry: -entry.mean)
    bars = re.findall(r"M([\d.]+),[\d.]+H([\d.]+)", page.locator(".mark path").first.get_attribute("d"))
    assert np.array(bars, float) == pytest.approx(np.polyval(pixels, [entry.interval for entry in entries]), abs=0.5)
    page.locator(".plot > svg").press("ArrowDown")
    arm, mean, interval = (line.partition(": ")[2] for line in page.locator(".readout bdi").all_text_contents())
    assert arm == entries[0].key["arm"]
    assert numbers([mean, interval]) == three_digits(entries[0].mean, *entries[0].interval)


def test_renamed_fields_draw_a_warning_and_their_events_are_listed(page, daemon, db):
    db.create("signups", "beta", "signed", by="plan", where="plan != 'staff'")
    daemon.post([{"plan": plan, "signed": 1} for plan in ["free"] * 50 + ["staff"] * 2], stream="signups")
    daemon.post([{"plan": "free", "has_signed": 1}] * 30, stream="signups")
    warning = page.locator(".problem", has_text=re.compile("skipped the last 30 events.*has_signed"))
    page.visit()
    expect(warning).to_be_visible()
    page.visit(model="signups")
    expect(fact(page, "Learned from")).to_have_text("50")
    expect(warning).to_be_in_viewport()
    page.visit(stream="signups")
    expect(rows(page, "Events skipped by signups").first).to_contain_text("has_signed")
    expect(warning).to_be_in_viewport()
    expect(warning.locator("code")).to_have_text("streamlearn skipped signups")
    assert cells(page, "Models") == [["signups", "50", "30", "2"]]


def test_refused_bodies_and_duplicates_are_named(page, daemon, db):
    db.create("orders", "beta", "paid", id="order")
    page.visit(stream="orders")
    for _ in range(2):
        daemon.post([{"order": order, "paid": 1} for order in range(30)], stream="orders")
    expect(page.locator(".problem")).to_contain_text(["were all duplicates"])
    assert column(page, "Sources", "Accepted") == column(page, "Sources", "Duplicates") == {"HTTP": "30"}
    refusal = daemon.post("order,order\n1,2\n", "text/csv", stream="orders")
    assert refusal.status_code == 422
    expect(page.locator(".problem")).to_contain_text([refusal.json()["detail"]])
    expect(rows(page, "Sources")).to_contain_text(refusal.json()["detail"])


def test_huge_rejects_make_a_small_reply_and_a_readable_table(page, daemon, db):
    db.create("huge", "beta", "won")
    daemon.post([{"won": 1}] * 200 + [{"won": "perhaps", "note": "x" * 900_000}] * 20, stream="huge")
    with page.expect_response(lambda response: "/rejects" in response.url) as reply:
        page.visit(stream="huge")
    assert len(reply.value.body()) < 20 * 2000
    expect(rows(page, "Rejected records")).to_have_count(20)
    *others, record = (cell.bounding_box() for cell in rows(page, "Rejected records").first.locator("td").all())
    assert record["width"] > 1.5 * max(box["width"] for box in others)
    assert record["height"] < 150


def test_rates_count_events_alone_and_the_graph_has_gaps(browser, daemon, db):
    db.create("slow", "beta", "won")
    db.feed("slow", [{"won": 1}] * 200)
    with new_page(browser, daemon) as page:
        clock = Clock(page)
        page.visit(stream="slow")
        clock.tick()
        db.retract("slow", *range(1, 201))
        clock.tick()
        assert (fact(page, "Retracted").text_content(), fact(page, "Event rate").text_content()) == ("200", "0/s")
        shown = []
        for second in range(25):
            if second % 10 == 0:
                daemon.post({"won": 1}, stream="slow")
            clock.tick()
            shown.append(fact(page, "Event rate").text_content())
        assert set(shown[10:]) == {"0.1/s"}
        daemon.post([{"won": 1}] * 500, stream="slow")
        clock.tick(seconds=30)  # The computer has slept, so no poll saw these events come.
        clock.tick()
        page.evaluate(SET_HIDDEN, True)
        daemon.post([{"won": 1}] * 500, stream="slow")
        page.clock.fast_forward(2000)
        page.evaluate(SET_HIDDEN, False)
        clock.tick(2)
        expect(fact(page, "Event rate")).to_have_text("0/s")
        expect(page.locator(".sparkline polyline")).to_have_count(3)
        expect(region(page, "Flow")).to_contain_text("a peak of 1/s")
        assert page.faults == []


def test_the_welcome_commands_a_stop_and_a_restart_on_another_database(browser, cli, db, tmp_path):
    with Daemon(Program(str(tmp_path / "new.db"), tmp_path)) as daemon, new_page(browser, daemon) as page:
        page.visit()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        commands = page.locator("pre").text_content()
        subprocess.run(["sh", "-ec", commands], cwd=cli.folder, env=os.environ | {"PATH": path}, check=True)
        page.get_by_role("navigation").get_by_role("link", name="clicks beta").click()
        expect(rows(page, "Posteriors")).to_have_count(2)
        assert daemon.stop() == 0
        expect(page.locator("#outage")).to_contain_text(re.compile(r"does not answer\. These figures are \d+ s old"))
        expect(page.get_by_role("button", name="Offline", pressed=False)).to_be_visible()
        expect(rows(page, "Posteriors")).to_have_count(2)
        page.visit(stream="clicks")
        expect(fact(page, "Event rate")).to_have_text("–")
        page.go_back()

        with streamlearn.open(tmp_path / "other.db") as other:  # Its model has the same name, id and position.
            other.create("clicks", "poisson", "visits", by="shop")
            other.feed("clicks", [{"shop": "north", "visits": 3}] * 2)
        (tmp_path / "latin.csv").write_bytes(b"shop,visits,caf\xe9\nsouth,1,1\n")
        follow = "--follow", "clicks=evnets/*.jsonl", "--follow", "clicks=latin.csv"
        with Daemon(Program(str(tmp_path / "other.db"), tmp_path), *follow, port=daemon.port):
            expect(rows(page, "Posteriors")).to_contain_text(["north"])
            expect(page.locator(".about")).to_contain_text("visits · by shop")
            expect(page.get_by_role("button", name="Live", pressed=True)).to_be_visible()
            page.locator(".problem", has_text="2 sources need attention").get_by_role("link").click()
            for cause in f"No file matches {tmp_path}/evnets/*.jsonl", "latin.csv is not UTF-8":
                expect(page.locator(".problem", has_text=cause)).to_be_in_viewport()
                expect(rows(page, "Sources").filter(has_text=cause)).to_have_count(1)
    tolerate(page, OUTAGE)
    assert page.faults == []


def test_the_page_says_when_postgres_or_a_broker_is_away(browser, tmp_path):
    if not programs():
        pytest.skip("needs PostgreSQL's server programs, initdb and postgres")
    with Server() as server, Cluster(partitions=1) as cluster:
        with streamlearn.open(server.url()) as db:
            db.create("s", "beta", "won")
        cluster.send([{"won": 1}] * 3)
        with (
            Daemon(Program(server.url(), tmp_path), "--follow", f"s={cluster.url}") as daemon,
            new_page(browser, daemon) as page,
        ):
            page.visit(stream="s")
            expect(fact(page, "Position")).to_have_text("3")
            cluster.switch(on=False)
            expect(page.locator(".problem")).to_contain_text([cluster.brokers])
            cluster.switch(on=True)
            cluster.send([{"won": 1}])
            expect(fact(page, "Position")).to_have_text("4")
            expect(page.locator(".problem")).to_have_count(0)

            server.kill()
            expect(page.locator("#outage")).to_contain_text(re.compile(r"database.*These figures are \d+ s old"))
            expect(fact(page, "Event rate")).to_have_text("–")
            expect(fact(page, "Position")).to_have_text("4")
            assert daemon.http.get("/metrics").status_code == 200
            page.visit(model="s")
            expect(page.get_by_role("button", name="Offline")).to_be_visible()
            server.start()
            expect(page.locator("#outage")).to_be_empty()
            expect(page.locator(".verdict")).to_contain_text("about 83.3%")
            page.go_back()
            expect(page.locator(".sparkline polyline")).to_have_count(2)
    tolerate(page, OUTAGE)
    assert page.faults == []


def test_a_token_is_asked_for_and_a_stuck_daemon_is_named(browser, cli, db):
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
        page.visit(stream="shop")
        expect(rows(page, "Metrics")).to_have_count(2)
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#outage")).to_contain_text("The daemon is slow to answer")
        finally:
            daemon.process.send_signal(signal.SIGCONT)
    tolerate(page, "401|422")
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
