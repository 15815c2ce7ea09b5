"""The page in a real browser."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.workflows.run_folders import AWKWARD_NAMES, write_awkward_runs, write_run, write_seeds
from trax_rl_ext.records.search_folder import Result, SearchFolder
from trax_rl_ext.workflows import reports

BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
DRIVER = shutil.which("chromedriver")

pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="Needs a browser: apt-get install chromium chromium-driver"
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for argument in [
        "--headless",
        "--no-sandbox",  # Which a container cannot provide.
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]:
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="module")
def plain_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    write_seeds(folder / "a", [2, 4], "RLTask.x = 1", logs={"metrics/loss": [9, 8, 7]})
    write_run(folder / "a/short", (0, 1.5), "RLTask.x = 1", seed=2, status="failed")
    write_seeds(folder / "b", [8], "RLTask.x = 2")
    return reports.write_report(folder, folder / "report.html")


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    write_awkward_runs(folder := tmp_path_factory.mktemp("awkward"))
    return reports.write_report(folder, folder / "report.html")


def show(browser, page, width=1200):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    for kind in ("browser", "performance"):
        browser.get_log(kind)  # Reading a log empties it.
    browser.get(page.as_uri())
    wait_for(browser, "body[data-ready]")


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def wait_for(browser, selector):
    return WebDriverWait(browser, 60, poll_frequency=0.05).until(lambda _: find(browser, selector))


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((x) => x.textContent)"
    return browser.execute_script(script, selector)


def traces(browser, name, place="#curves"):
    (chart,) = wait_for(browser, f"{place} .js-plotly-plot")
    drawn = browser.execute_script("return arguments[0].data.map((x) => [x.name, x.y])", chart)
    return [values for own_name, values in drawn if own_name == name]


def open_everything(browser):
    browser.execute_script("document.querySelectorAll('details').forEach((x) => x.open = true)")
    wait_for(browser, ".metric:last-of-type .js-plotly-plot")


def test_curves_are_drawn_with_bands_only_where_there_are_several_runs(browser, plain_page):
    show(browser, plain_page)
    assert traces(browser, "mean") == [[0, 1.5, 3], [0, 4, 8]]
    assert traces(browser, "whole") == [[0, 1.5, None], [0, 4, 8]]
    band, no_band = traces(browser, "band")
    assert band[2:4] == pytest.approx([3 + 12.706, 3 - 12.706], rel=1e-4)
    assert no_band == []
    assert all(line.rect["width"] > 300 for line in wait_for(browser, "#curves .js-line"))


def test_variants_and_bands_can_be_hidden(browser, plain_page):
    show(browser, plain_page)
    find(browser, "#curves [data-variant]")[0].click()
    find(browser, "#curves [data-bands]")[0].click()
    assert (traces(browser, "mean"), traces(browser, "band")) == ([[0, 4, 8]], [])
    find(browser, "#metrics [data-variant][aria-pressed=false]")[0].click()
    assert len(traces(browser, "mean")) == 2


def test_a_metric_is_drawn_on_demand(browser, plain_page):
    show(browser, plain_page)
    assert texts(browser, ".metric summary") == ["metrics/loss", "rl/avg_return", "rl/eval_return"]
    assert not find(browser, "#metrics .js-plotly-plot")
    find(browser, "#filter")[0].send_keys("LOSS")
    (summary,) = find(browser, ".metric:not([hidden]) summary")
    summary.click()
    assert traces(browser, "mean", "#metrics") == [[9, 8, 7]]


def test_names_stay_text_and_nothing_is_requested(browser, awkward_page):
    show(browser, awkward_page)
    open_everything(browser)
    assert set(AWKWARD_NAMES) <= set(texts(browser, ".metric summary"))
    assert texts(browser, "#curves figcaption") == sorted(AWKWARD_NAMES[:2])
    for name in AWKWARD_NAMES:
        assert any(name in label for label in texts(browser, "#curves .label"))
        assert any(name.replace("/", "|") in cell for cell in texts(browser, ".runs td"))

    chart = find(browser, "#curves .js-plotly-plot")[1]
    browser.execute_script(
        """const [chart] = arguments;
        const curveNumber = chart.data.findIndex((trace) => trace.text?.[0].includes("link"));
        Plotly.Fx.hover(chart, [{curveNumber, pointNumber: 2}]);""",
        chart,
    )
    wait_for(browser, ".hovertext")
    assert any(AWKWARD_NAMES[1] in tip for tip in texts(browser, ".hovertext"))

    assert not find(browser, "img, b, a[href='#x'], svg a, [onerror], [onmouseover]")
    assert browser.title == "Report on 12 runs"
    assert browser.get_log("browser") == []  # The page's policy logs whatever it blocks.
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [x["params"]["request"] for x in events if x["method"] == "Network.requestWillBeSent"]
    assert {x["url"] for x in sent if not x["url"].startswith("data:")} == {awkward_page.as_uri()}


def test_the_page_fits_a_narrow_window(browser, awkward_page):
    show(browser, awkward_page, width=360)
    open_everything(browser)
    root = find(browser, "html")[0]
    assert root.get_property("scrollWidth") == root.get_property("clientWidth") <= 360


def test_a_search_is_drawn_and_its_names_stay_text(browser, tmp_path):
    key = "<b>Own</b>.rate"
    rounds = [[(0, None, 0.1, 1.0), (1, None, 0.5, None)], [(0, 0, 0.1, 2.0), (1, 0, 0.12, 3.0)]]
    history = [
        [
            Result(n, trial, {key: rate}, parent, [score], None, 10 * n + 10)
            for trial, parent, rate, score in one
        ]
        for n, one in enumerate(rounds)
    ]
    arguments = {"method": "pbt", "n_rounds": 2, "search": {key: {"is_log": True}}}
    with SearchFolder(tmp_path).opened("tune", arguments, []) as folder:
        folder.save_round(history, {})
        folder.write_trials(history, winner=1)
        folder.note(comparisons=[("", [1.0, 2.0], [11.0, 12.5])])
    show(browser, reports.write_report(tmp_path, tmp_path / "report.html"))
    captions = [f"Return against {key}", "Lineage", f"Schedule of {key}"]
    assert texts(browser, ".search figcaption") == captions
    assert key in texts(browser, ".search .xtitle")
    assert texts(browser, ".search .verdict") == ["better"]
    assert texts(browser, ".search .value") == ["1.500", "11.75", "10.25"]
    script = "return arguments[0].data.map((x) => [x.name, x.x, x.y])"
    dots, lineage, schedule = (
        browser.execute_script(script, x) for x in find(browser, ".search .js-plotly-plot")
    )
    assert dots[-2:] == [["Diverged", [0.5], [1]], ["Winner", [0.12], [3]]]
    assert lineage[-1][1:] == [[10, 20, None], [1, 3, None]]
    assert schedule[-1][1:] == [[0, 10, 10, 20, None], [0.1, 0.1, 0.12, 0.12, None]]
