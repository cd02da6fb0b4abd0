"""report.html, in a real browser."""

import base64
import dataclasses
import re
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import make_table
from wildtab_jax import api
from wildtab_jax.analysis.results import load_results
from wildtab_jax.analysis.verdict import compare_with_erm
from wildtab_jax.report.answer import answer

pytestmark = pytest.mark.page

HOSTILE = ["<b>x</b>", "50%_a", "$x^$", "=1+1", "<img src=x onerror=alert(1)>", "北京 & {{ 7*7 }}"]
SETTINGS = {"objectives": "erm,vrex", "baselines": "ridge"}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def figure_texts(page):
    svgs = map(base64.b64decode, re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page))
    return [
        {"".join(node.itertext()) for node in ElementTree.fromstring(svg).iterfind(".//{*}text")}
        for svg in svgs
    ]


def opened(browser, path, figures):
    """The page at a laptop's width and at a phone's, once it is seen to stand alone and to fit."""
    address = path.as_uri()
    for width in (1280, 375):
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request, events=events: events.append(request.url))
        page.on("console", lambda message, events=events: events.append(message.text))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert events == [address]
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert len(drawn) >= figures and all(drawn)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page


@pytest.mark.parametrize(("sites", "inputs"), [(3, 3), (300, 60)])
def test_the_pages_stand_alone_and_fit_a_laptop_and_a_phone(project, browser, sites, inputs):
    table = make_table(12_000, sites).rename(columns={"y": HOSTILE[4], "a": HOSTILE[0]})
    noise = np.random.default_rng(0).normal(size=(inputs - 3, len(table)))
    table = table.assign(**{f"{'long_' * 12}{index}": each for index, each in enumerate(noise)})
    table.to_parquet(project.table)
    project.search(SETTINGS | {"data.target": HOSTILE[4]})
    for page in opened(browser, project.workdir / "report.html", figures=13):
        assert re.match(r"On .* than a constant.*than ERM", page.inner_text("h1"), re.DOTALL)
        assert HOSTILE[4] in page.inner_text(".kicker")
    output = project.table.with_name("checked")
    api.check(project.workdir, table.assign(**{HOSTILE[4]: 99}), output, quiet=True)
    for page in opened(browser, output / "report.html", figures=3):
        assert page.inner_text("h1").startswith("Refit")
        assert f"--config.data.target={HOSTILE[4]}" in shlex.split(page.inner_text("pre"))


def test_every_method_in_a_legend_has_a_look_of_its_own(project):
    project.search(
        {
            "baselines": "constant,ridge,xgboost",
            "search.draws": 1,
            "search.seeds": 1,
            "search.space.trees": 5,
        }
    )
    figures = api.load(project.workdir).figures
    for name in ("by_source", "over_time"):
        (legend,) = figures[name].legends
        colours = {each.get_label(): each.get_color() for each in legend.legend_handles}
        assert list(colours) == ["erm", "constant", "ridge", "xgboost"]
        assert len(set(colours.values())) == 4


def test_users_names_stay_text_in_the_page_and_its_figures(project):
    table = make_table(sites=6).rename(columns={"y": "$y_$"})
    table["site"] = table["site"].map(lambda site: HOSTILE[int(site[-1])])
    table.assign(**{"<b>constant</b>": 1}).to_parquet(project.table)
    project.search({"data.target": "$y_$"})
    page = (project.workdir / "report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;constant&lt;/b&gt;" in page
    assert {"$y_$", *HOSTILE[:4], HOSTILE[5]} <= set.union(*figure_texts(page))


def test_an_unfinished_workdir_is_marked_and_needs_no_data(project):
    project.search(SETTINGS)
    assert "Unfinished" not in (project.workdir / "report.html").read_text()
    project.table.unlink()
    project.command("report", f"--workdir={project.workdir}")
    assert "What moved" in (project.workdir / "report.html").read_text()
    shutil.rmtree(project.workdir / "checkpoints")
    assert "no verdict" in project.command("report", f"--workdir={project.workdir}")
    assert "Unfinished.</strong> 10 runs" in (project.workdir / "report.html").read_text()


def test_the_verdict_is_about_the_reported_errors_and_finds_a_plain_gain(project):
    # The networks barely move, so ridge is far ahead.
    # With one draw there is nothing to choose, so the expected error is the seeds' mean.
    project.search(SETTINGS | {"search.space.lr": 1e-6, "search.seeds": 3, "search.draws": 1})
    results = load_results(project.workdir)
    for rule in ("average_out", "worst_in"):
        for method, comparison in compare_with_erm(results, rule).items():
            own, erm = (results.score(each, rule, "test_out", "mae")[0] for each in (method, "erm"))
            assert comparison.difference[0] == pytest.approx(own - erm, abs=1e-5)
    assert (
        answer(results, "average_out")[0] == "Clearly better than ERM out of domain, by MAE: ridge."
    )


def test_a_method_is_never_better_than_its_own_copy(project):
    project.search()
    results = load_results(project.workdir)
    copies = [
        dataclasses.replace(record, run=record.run._replace(id=record.id._replace(objective="irm")))
        for record in results.records
    ]
    doubled = dataclasses.replace(results, records=[*results.records, *copies])
    np.testing.assert_array_equal(compare_with_erm(doubled, "average_out")["irm"].difference, 0)
    assert answer(doubled, "average_out")[0].startswith("Nothing is clearly better")


def test_a_method_with_more_tries_than_erm_gets_no_verdict(project):
    project.search(SETTINGS)
    shown = project.search({"objectives": "vrex", "search.draws": 3})
    assert "no verdict" in shown
    assert "2 runs are missing, of erm." in shown
