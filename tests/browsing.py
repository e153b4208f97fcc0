"""A page of the viewer in a real browser, and a cube for it to show."""

import contextlib
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from helpers import wait_for
from matplotlib.figure import Figure
from playwright.sync_api import Error as BrowserError

import lampost
from lampost_analysis import explore
from lampost_analysis.plotting.figure import draw
from lampost_analysis.plotting.picture import picture
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.style import styled
from lampost_analysis.plotting.view import View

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
DATA = "(name) => Bokeh.documents[0].get_model_by_name(name).data"
RANGES = f"['x_range', 'y_range'].flatMap((side) => [{PLOT}.model[side].start, {PLOT}.model[side].end])"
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

    def shows(self, values):
        self.until(lambda: sorted(filter(np.isfinite, self.column("points", "value"))) == sorted(values))

    def zoom(self, start, end):
        before, ranges = self.address().get("xlim"), self.page.evaluate(RANGES)
        first, last = (self.page.evaluate(PIXEL, [*corner, "default"]) for corner in (start, end))

        def dragged():  # on a busy machine the button is held so long that Bokeh sees a press, and no drag
            self.page.mouse.move(*first)
            self.page.mouse.down()
            self.page.mouse.move(*last, steps=3)
            self.page.mouse.up()
            return self.page.evaluate(RANGES) != ranges

        self.until(dragged)
        self.until(lambda: self.address().get("xlim") != before)

    def exported(self, cube):
        """The axes that the address draws, whose ranges must be those on the screen."""
        with styled(None):
            shown = picture(Reader(lampost.open_cube(cube)), View.parse(self.address()))
            draw(shown.chart, ax := Figure().add_subplot())
        assert self.page.evaluate(RANGES) == pytest.approx([*ax.get_xlim(), *ax.get_ylim()], rel=1e-6)
        return ax

    def address(self):
        found = parse_qs(urlsplit(self.page.url).query, keep_blank_values=True)
        return {key: texts for key, texts in found.items() if key != "token"}

    def type(self, control, text):
        self.page.fill(f".{control} input", text)
        self.page.press(f".{control} input", "Enter")

    def hover(self, x, y, expected, range="default"):
        def told():
            across, down = self.page.evaluate(PIXEL, [x, y, range])
            self.page.mouse.move(across + 1, down)
            self.page.mouse.move(across, down)
            return expected in " ".join(self.page.locator(".pointer:visible").all_inner_texts())

        self.until(told)

    def download(self, button):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        return download.value.path().read_bytes()
