"""The report's page, as Chromium shows it."""

import io
import subprocess

import pytest
from jobs import ROOT, backstay
from logs import MARKUP, eventful
from PIL import Image
from selenium import webdriver

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def browser():
    subprocess.run([ROOT / "scripts" / "install-packages", "browser"], check=True)
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    # Its sandbox doesn't start as root, and it is to reach no host.
    for flag in [
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
    ]:
        options.add_argument("--" + flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        yield browser


def show(browser, log, width=1200):
    page = log.write() / "page.html"
    assert backstay("report", log.folder, "--html", page).returncode == 0
    browser.set_window_size(width, 1400)
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    return lambda selector: browser.find_elements("css selector", selector)


def test_the_charts_show_what_happened(browser, tmp_path):
    log = eventful(tmp_path)
    find = show(browser, log)
    wall = log.time - log.began
    assert find("#goodput")[0].text == f"{200 / wall:.1%}"
    assert len(find("#timeline .incident")) == len(find("#loss .incident")) == 3
    assert len(find("#loss .loss")[0].get_attribute("points").split()) == 100
    assert [each.text for each in find("h3")] == ["memory", "replica", "persistent"]
    assert find("#lag-persistent .lag")[0].size["height"] > 0
    assert find("#lag-memory .lag")[0].size["height"] == 0
    assert "rank 3 on node 1 (h1)" in find("#incidents tr")[1].text

    # Each cause has its share of the timeline's pixels, in the colour that the legend gives it.
    picture = Image.open(io.BytesIO(find("#timeline")[0].screenshot_as_png)).convert("RGB")
    counts = {f"rgba({r}, {g}, {b}, 1)": n for n, (r, g, b) in picture.getcolors(1 << 24)}
    pixels = {
        cause: counts[find(f"li.{cause} i")[0].value_of_css_property("background-color")]
        for cause in log.seconds
    }
    assert len(pixels) == 8
    for cause, count in pixels.items():
        assert count / sum(pixels.values()) == pytest.approx(log.seconds[cause] / wall, abs=0.01)


@pytest.mark.parametrize("width", [1200, 500])
def test_names_and_reasons_are_shown_as_text_and_fit(browser, tmp_path, width):
    name = "<img src=x onerror=alert(1)>é" + "w" * 150
    find = show(browser, eventful(tmp_path / name, MARKUP * 20, MARKUP), width)
    assert browser.title == f"{name}: Backstay report" and find("h1")[0].text == name
    assert find("script, img") == []
    assert find("#hosts td")[0].text == MARKUP.replace("\x1b", " ")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
