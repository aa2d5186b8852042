import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import finecast as fc
from examples import BOX, box_study

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.whole, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")]
HOSTILE = '<img src="missing.png" onerror="console.error(1)">'


def test_reports_ask_for_nothing_log_nothing_and_fit_the_window(tmp_path):
    study = fc.Study(BOX)
    for level in study.levels:
        study.add_runs(box_study().runs(level).rename(columns={"p": HOSTILE}), level)
    fits = {HOSTILE: fc.fit(study), "single": fc.fit(study, link="single")}
    pages = [
        fc.report(fits, tmp_path / "report.html", title=HOSTILE),
        *Path(__file__).parents[2].glob("reports/*.html"),
    ]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page, requests, messages = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(error))
        for path in pages:
            page.goto(path.as_uri())
            assert page.evaluate("document.images.length > 0 && [...document.images].every(own => own.naturalWidth)")
            for width in (1200, 380):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path.name
    assert not messages and requests == [path.as_uri() for path in pages]
