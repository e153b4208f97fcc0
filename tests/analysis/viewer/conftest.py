"""One swept cube serves all of these tests, with a viewer and a browser for each file."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from browsing import GRID, HOSTILE, MODEL, Tab
from helpers import Project
from playwright.sync_api import sync_playwright

from lampost_analysis import explore


@pytest.fixture(scope="session")
def project(tmp_path_factory, client):
    project = Project(tmp_path_factory.mktemp("viewed"))
    with pytest.warns(RuntimeWarning, match="2 cells failed"):
        project.write(MODEL, grid=GRID, methods=["exact", "monte_carlo"], description=HOSTILE).sweep(client)
    return project


@pytest.fixture(scope="module")
def viewer(project):
    with contextlib.closing(explore(project.store, port=0)) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """Nothing in a page may go wrong, open a dialog, or ask another machine for anything."""
    context = browser.new_context(viewport={"width": 1100, "height": 760})
    page, problems, requests = context.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.append(request.url))
    tab = Tab(page)
    tab.on_console = lambda message: message.type == "error" and problems.append(message.text)
    page.on("console", tab.on_console)
    for event in ("pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    yield tab
    assert not problems
    assert {urlsplit(url).hostname for url in requests if not url.startswith(("data:", "blob:"))} <= {
        "127.0.0.1"
    }
    context.close()
