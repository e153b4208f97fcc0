"""The viewer, driven in a real browser."""

import contextlib
import io
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import LAMPOST, Project, background, command, is_listening, wait_for
from PIL import Image
from playwright.sync_api import Error as BrowserError
from playwright.sync_api import sync_playwright
from scipy.spatial.distance import pdist
from toy_cubes import bowl

import lampost
from lampost.status import Status
from lampost_analysis import explore

pytestmark = pytest.mark.slow

HOSTILE = r"<img src=x onerror=alert(1)> $$\bad{ 日本"
MODEL = """
import os, time
import lampost

class Toy(lampost.Model):
    parameters = [lampost.Parameter("a"), lampost.Parameter("n", kind="integer", symbol="N"),
                  lampost.Parameter("kind", kind="text", default="plain")]
    outputs = [lampost.Output("y")]
    methods = [lampost.Method("exact", vectorised=False), lampost.Method("monte_carlo", samples=50)]

    def invalid(self, cells, method):
        yield (cells["a"] == 4) & (cells["n"] == 10), "a={a} is too large for n={n}."

    def exact(self, cell):
        while cell["a"] == 7 and not os.path.exists(LOG):
            time.sleep(0.05)
        if cell["a"] == 2 and cell["n"] == 20:
            raise ValueError("<b>diverged</b>")
        return {"y": float("inf") if cell["a"] == 3 and cell["n"] == 30 else cell["a"] * cell["n"] + len(cell["kind"])}

    def monte_carlo(self, cell, samples, rng):
        return {"y_mc": cell["a"] * cell["n"] + len(cell["kind"]) + 0.5, "y_mc_se": 0.25}
"""
GRID = {"a": [1, 2, 3, 4, 5], "n": [10, 20, 30], "kind": ["plain", HOSTILE]}
PLOT = "[...Bokeh.index.all_views()].find((view) => view.model.name == 'plot')"
DATA = f"(name) => {PLOT}.model.renderers.find((each) => each.data_source.name == name).data_source.data"
PIXEL = f"""([x, y, range]) => {{
    const plot = {PLOT}
    const box = plot.canvas_view.el.getBoundingClientRect()
    return [box.x + plot.frame.x_scale.compute(x), box.y + plot.frame.y_scales.get(range).compute(y)]
}}"""


@contextlib.contextmanager
def exploring(cube, tab):
    with contextlib.closing(explore(cube, port=0)) as viewer:
        yield viewer
        tab.page.goto("about:blank")


@pytest.fixture(scope="module")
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


class Tab:
    def __init__(self, page):
        self.page = page

    def open(self, url):
        self.page.goto(url)
        self.page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
        return self

    def column(self, glyphs, name):
        return self.page.evaluate(f"([name, column]) => Array.from(({DATA})(name)[column])", [glyphs, name])

    def until(self, condition):
        def check():
            self.page.wait_for_timeout(1)  # lets the browser's events through
            with contextlib.suppress(BrowserError):  # the plot is being replaced
                return condition()

        return wait_for(check, 60)

    def shows(self, values, glyphs="points"):
        self.until(lambda: sorted(self.column(glyphs, "value")) == sorted(values))

    def address(self):
        return parse_qs(urlsplit(self.page.url).query, keep_blank_values=True)

    def type(self, control, text):
        self.page.fill(f".{control} input", text)
        self.page.press(f".{control} input", "Enter")

    def hover(self, x, y, expected, range="default"):
        def told():
            across, down = self.page.evaluate(PIXEL, [x, y, range])
            self.page.mouse.move(across + 1, down)
            self.page.mouse.move(across, down)
            return expected in " ".join(self.page.locator(".bk-tooltip-content").all_inner_texts())

        self.until(told)

    def download(self, button):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        return download.value.path().read_bytes()


@pytest.fixture
def tab(browser):
    """Nothing in a page may go wrong, open a dialog, or ask another machine for anything."""
    context = browser.new_context(viewport={"width": 1100, "height": 760})
    page, problems, requests = context.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    yield Tab(page)
    assert not problems
    assert {urlsplit(url).hostname for url in requests if not url.startswith("data:")} <= {"127.0.0.1"}
    context.close()


def test_controls_redraw_and_the_address_holds_the_state(tab, viewer):
    tab.open(f"{viewer.url}?y=y&x=a&sel=n=10&sel=kind=plain")
    tab.shows([15, 25, 35, 55, 15.5, 25.5, 35.5, 55.5])
    assert tab.column("bars", "high") == [15.75, 25.75, 35.75, 55.75]
    tab.hover(2, 25.5, "y_mc = 25.5 ± 0.25")
    tab.page.locator(".noUi-handle").first.press("ArrowRight")
    tab.page.uncheck(".peers input")
    tab.shows([25, 65, 85, 105])
    tab.type("formula", "a * n")
    tab.page.select_option(".second select", "n")
    tab.until(lambda: len(tab.column("curves", "colour")) == 3 and "by" in tab.address())
    state = {"y": ["y"], "x": ["a * n"], "along": ["a"], "by": ["n"], "sel": ["kind=plain"], "alone": [""]}
    assert tab.address() == state
    assert tab.open(tab.page.url).address() == state
    np.testing.assert_array_equal(np.add(tab.column("points", "x"), 5), tab.column("points", "y"))

    tab.type("values", "10:20")
    tab.until(lambda: len(tab.column("curves", "colour")) == 2)
    tab.type("formula", "a * m")
    tab.page.get_by_text("unknown name in x 'm'").wait_for()
    tab.page.select_option(".x select", "n")  # the second axis, so the two swap
    tab.until(lambda: (tab.address()["x"], tab.address().get("by")) == (["n"], ["a"]))
    assert not tab.page.is_visible(".problem")


def test_each_state_looks_different_and_tells_its_reason(tab, viewer):
    tab.open(f"{viewer.url}?y=y&x=a&by=n&sel=kind=plain&alone")
    assert len(set(tab.column("marks", "marker"))) == 3
    tab.hover(2, tab.column("marks", "y")[tab.column("marks", "x").index(2)], "<b>diverged</b>", "foot")
    tab.page.get_by_role("button", name="Heat map").click()
    tab.hover(0, 0, "y = 15")
    tab.hover(1, 1, "y is failed: ValueError: <b>diverged</b>")
    tab.hover(3, 0, "a=4 is too large for n=10")
    tab.hover(2, 2, "y is off the scale: inf")
    tab.page.mouse.move(0, 0)
    screen = np.asarray(Image.open(io.BytesIO(tab.page.screenshot())).convert("RGB"))
    centres = (
        map(round, tab.page.evaluate(PIXEL, [*tile, "default"])) for tile in ((0, 0), (1, 1), (3, 0), (2, 2))
    )
    looks = [screen[y - 14 : y + 14, x - 14 : x + 14].mean(axis=(0, 1)) for x, y in centres]
    np.testing.assert_allclose(looks[0], [68, 1, 84], atol=2)  # the foot of viridis
    assert pdist(looks).min() > 30
    for entry in ("1 failed", "1 invalid", "1 off the scale"):
        assert tab.page.get_by_text(entry).count() == 1


def test_every_step_of_a_failed_run_tells_its_reason_below_the_data(tab, tmp_path, client):
    @lampost.model(outputs=["y"], whole=["step"])
    def train(a: float, step: int):
        if a == 9:
            raise MemoryError("too wide")
        return a * step

    study = {
        "model": train,
        "grid": {"a": list(range(1, 10)), "step": [1, 2, 3]},
        "store": tmp_path / "c.zarr",
    }
    with pytest.warns(RuntimeWarning, match="failed"):
        lampost.sweep(study, client=client)
    with exploring(study["store"], tab) as viewer:
        tab.open(f"{viewer.url}?y=y&x=step&by=a")
        tab.hover(3, height := tab.column("marks", "y")[0], "too wide", "foot")
        mark, lowest = (tab.page.evaluate(PIXEL, at)[1] for at in ([1, height, "foot"], [1, 1, "default"]))
        assert mark > lowest + 8


def test_the_buttons_give_the_figure_the_slice_and_a_command_that_redraws_them(tab, viewer, tmp_path):
    tab.open(f"{viewer.url}?y=y&x=a&by=kind&sel=n=20")
    tab.page.mouse.move(*tab.page.evaluate(PIXEL, [1.5, 50, "default"]))
    tab.page.mouse.down()
    tab.page.mouse.move(*tab.page.evaluate(PIXEL, [4.5, 100, "default"]), steps=3)
    tab.page.mouse.up()
    (limits,) = tab.until(lambda: tab.address().get("xlim"))
    assert list(map(float, limits.split(":"))) == pytest.approx([1.5, 4.5], abs=0.05)

    table = pd.read_csv(io.BytesIO(tab.download("CSV"))).query("kind == 'plain'")
    np.testing.assert_array_equal(table["y"], [25, np.nan, 65, 85, 105])
    assert table["status_exact"].tolist() == ["done", "failed", "done", "done", "done"]
    figure = tab.download("PDF")
    tab.page.get_by_role("button", name="Command").click()
    words = shlex.split(tab.page.get_by_text("lampost plot").inner_text())
    assert command(*words[1:], cwd=tmp_path).returncode == 0
    assert figure.startswith(b"%PDF") and (tmp_path / "figure.pdf").read_bytes() == figure
    tab.page.locator(".bk-tool-icon-reset").click()
    tab.until(lambda: "xlim" not in tab.address())


def test_labels_stay_text(tab, viewer):
    tab.open(f"{viewer.url}?y=y&x=a&by=kind&sel=n=10&alone")
    assert tab.page.get_by_text(HOSTILE, exact=True).count() == 1
    assert tab.page.get_by_text("kind = <img src=x").count() == 1
    tab.page.select_option(".x select", "kind")
    tab.until(lambda: tab.address()["x"] == ["kind"])
    tab.hover(0, 10 + len(HOSTILE), HOSTILE)
    tab.open(f"{viewer.url}?y=<img src=x onerror=alert(1)>")
    assert tab.page.get_by_text("The address could not be followed").is_visible() and tab.column(
        "points", "x"
    )
    assert tab.page.locator("img").count() == 0


def test_it_follows_a_sweep_that_extends_the_cube(tab, tmp_path, client):
    project = Project(tmp_path).write(MODEL, grid={"a": [1, 5], "n": 10}, methods=["exact"])
    with exploring(lampost.sweep(project.study, client=client), tab) as viewer:
        tab.open(viewer.url).shows([15, 55])
        project.write(MODEL, grid={"a": [1, 5, 7], "n": 10}, methods=["exact"])
        run = threading.Thread(target=project.sweep, args=[client])
        run.start()
        try:
            tab.page.get_by_text("1 pending").wait_for()
            tab.hover(7, 0.02, "y is pending", "foot")
        finally:
            project.log.touch()
            run.join()
        tab.shows([15, 55, 75])
        assert not tab.column("marks", "x")


def test_a_notebook_shows_a_dataset_with_its_repeats_as_a_band(tab):
    cube = bowl(width=10)[["loss", "status_exact"]].expand_dims(repeat=[0, 1]).copy(deep=True)
    cube["loss"][1] += 0.2
    with exploring(cube, tab) as viewer:
        tab.page.set_content(viewer._repr_html_())
        tab.page.frame_locator("iframe").get_by_text("mean over 2 repeats").wait_for()
        tab.open(viewer.url).hover(0.3, 0.2, "loss = 0.2 ± 0.1 (mean of 2)")
        (band,) = tab.page.evaluate(f"({DATA})('bands').ys.map((ys) => Array.from(ys))")
        np.testing.assert_allclose(band[:5], cube["loss"][0])
        tab.page.get_by_role("button", name="Command").click()
        assert tab.page.get_by_text("figures.plot(cube, y='loss', x='x')").is_visible()
    assert not is_listening(viewer.port)


def test_one_point_and_no_finished_cell_are_shown(tab):
    with exploring(bowl(width=10, x=0.3), tab) as viewer:
        assert tab.open(viewer.url).column("points", "value")[:2] == [0.1, 0]
    cube = bowl()[["loss", "status_exact"]]
    cube["status_exact"][:] = Status.PENDING
    with exploring(cube, tab) as viewer:
        assert tab.open(viewer.url).page.get_by_text("15 pending").is_visible()
        assert tab.page.get_by_role("button", name="PDF").is_disabled()


def test_the_command_serves_on_loopback_alone_and_names_a_busy_port(project):
    with background(
        *LAMPOST, "view", project.store, "--no-browser", "--port", 0, stderr=subprocess.PIPE
    ) as process:
        url = process.stdout.readline().strip()
        port = urlsplit(url).port
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in process.stderr.readline()
        listening = [
            each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", port)]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"status_exact" in direct.open(f"{url}slice.csv").read()
        for request in (
            urllib.request.Request(f"{url}slice.csv", headers={"Host": "other.invalid"}),
            f"{url}slice.csv?y=z",
        ):
            with pytest.raises(urllib.error.HTTPError, match="Error 40"):
                direct.open(request)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and "Traceback" not in process.stderr.read()
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(lampost.InputError, match="in use"):
        explore(project.store, port=busy.getsockname()[1])
    with pytest.raises(lampost.InputError, match="no cube at"):
        explore(project.folder / "nothing.zarr")
