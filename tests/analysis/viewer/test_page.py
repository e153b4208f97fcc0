"""The viewer's page, driven in a real browser."""

import io
import json
import shlex
import shutil
import subprocess
import threading
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
import websocket
from browsing import DATA, HOSTILE, MODEL, PIXEL, RANGES, exploring
from helpers import Project, background, command, free_port, is_listening, wait_for
from PIL import Image
from scipy.spatial.distance import pdist
from toy_cubes import bowl

import lampost
from lampost.status import Status

pytestmark = pytest.mark.slow


def test_controls_redraw_and_the_address_holds_the_state(tab, viewer):
    tab.open(f"{viewer.url}&y=y&x=a&sel=n=10&sel=kind=plain")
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
    np.testing.assert_array_equal(np.add(tab.column("markers", "x"), 5), tab.column("markers", "y"))

    tab.type("values", "10:20")
    tab.until(lambda: len(tab.column("curves", "colour")) == 2)
    tab.type("formula", "a * m")
    tab.page.get_by_text("unknown name in x 'm'").wait_for()
    tab.page.select_option(".x select", "n")  # the second axis, so the two swap
    tab.until(lambda: (tab.address()["x"], tab.address().get("by")) == (["n"], ["a"]))
    assert not tab.page.is_visible(".problem")


def test_each_state_looks_different_and_tells_its_reason(tab, viewer):
    tab.open(f"{viewer.url}&y=y&x=a&by=n&sel=kind=plain&alone")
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
        tab.open(f"{viewer.url}&y=y&x=step&by=a")
        tab.hover(3, height := tab.column("marks", "y")[0], "too wide", "foot")
        mark, lowest = (tab.page.evaluate(PIXEL, at)[1] for at in ([1, height, "foot"], [1, 1, "default"]))
        assert mark > lowest + 8


def test_the_buttons_give_the_figure_the_slice_and_a_command_that_redraws_them(tab, viewer, tmp_path):
    tab.open(f"{viewer.url}&y=y&x=a&by=kind&sel=n=20")
    tab.zoom((1.5, 50), (4.5, 100))
    (limits,) = tab.address()["xlim"]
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


def test_the_screen_and_its_exports_have_the_same_ranges(tab, viewer, project):
    tab.open(f"{viewer.url}&y=y&x=a&sel=n=10&sel=kind=plain&alone").exported(project.store)
    tab.zoom((1.5, 20), (4.5, 50))
    zoomed = tab.page.evaluate(RANGES)
    tab.page.locator(".noUi-handle").first.press("ArrowRight")
    tab.shows([25, 65, 85, 105])
    ax = tab.exported(project.store)
    assert tab.page.evaluate(RANGES) == zoomed
    # The mark of the failed cell is still at the foot, on the screen and on paper.
    tab.hover(2, tab.column("marks", "y")[0], "y is failed", "foot")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["failed"]
    text = subprocess.run(["pdftotext", "-", "-"], input=tab.download("PDF"), capture_output=True).stdout
    assert b"failed" in text
    tab.page.locator(".bk-tool-icon-reset").click()
    tab.until(lambda: "xlim" not in tab.address())
    assert tab.exported(project.store).get_ylim()[1] > 105

    tab.open(f"{viewer.url}&y=y&x=a&map=n&sel=kind=plain").exported(project.store)
    tab.zoom((0.7, 0.6), (3.2, 1.4))
    assert [tick.get_text() for tick in tab.exported(project.store).get_yticklabels()] == ["$20$"]
    assert pd.read_csv(io.BytesIO(tab.download("CSV")))[["a", "n"]].values.tolist() == [
        [2, 20],
        [3, 20],
        [4, 20],
    ]


def test_the_pointer_gives_the_nearest_point_of_each_method(tab):
    x = np.arange(1001) / 1000
    cube = bowl(width=[10, 11], x=x).drop_vars(["loss_conjecture", "status_conjecture"])
    cube["status_monte_carlo"].loc[{"x": x[np.arange(1001) % 100 != 0]}] = Status.SKIPPED
    with exploring(cube, tab) as viewer:
        tab.open(f"{viewer.url}&y=loss&x=x&by=width").hover(0.81, 0.51**2 + 0.1, "loss_mc")
        exact, sampled, _, line = tab.page.locator(".pointer").inner_text().splitlines()
        assert float(exact.removeprefix("loss = ")) == pytest.approx(0.51**2 + 0.1, abs=0.003)
        assert sampled.startswith("loss_mc = ") and sampled.endswith("at x = 0.8") and line == "N = 10"


def test_crashed_pending_and_diverged_repeats_look_different(tab):
    cube = bowl(width=10)[["loss", "status_exact"]].expand_dims(repeat=[0, 1]).copy(deep=True)
    cube["status_exact"][1, :3] = [Status.FAILED, Status.PENDING, Status.DIVERGED]
    with exploring(cube, tab) as viewer:
        assert len(set(tab.open(viewer.url).column("marks", "marker"))) == 3
        tab.hover(0.1, 0.14, "loss: a repeat failed: 0.14 (mean of 1)")
        tab.hover(0.3, tab.column("marks", "y")[0], "loss is diverged (1 of 2)", "foot")
        for entry in ("a repeat failed (1)", "a repeat is pending (1)", "1 diverged"):
            assert tab.page.locator(".key").get_by_text(entry).count() == 1


def test_a_dragged_slider_shows_its_value_as_text(tab, viewer):
    tab.open(f"{viewer.url}&y=y&x=a&sel=n=20&sel=kind={quote(HOSTILE)}")
    bubbles = tab.page.locator(".noUi-tooltip").all_text_contents()
    assert bubbles[0] == "20" and bubbles[1].startswith("<img src=x") and not tab.page.locator("img").count()


@pytest.mark.exhaustive
def test_it_opens_where_there_is_noise_and_draws_reductions_under_their_own_names(tab, tmp_path, client):
    @lampost.model(outputs={"error": ["steps"], "sharpness": []}, whole=["steps"])
    def train(width: int, noise: float, steps: int):
        return {"error": width * (1 + noise) / steps, "sharpness": float(width)}

    grid = {"width": [1, 2, 6], "noise": [0, 0.5], "steps": [1, 2, 3, 4]}
    with exploring(
        lampost.sweep({"model": train, "grid": grid, "store": tmp_path / "c.zarr"}, client=client), tab
    ) as viewer:
        assert tab.open(viewer.url).address()["sel"] == ["noise=0.5"]
        tab.type("formula", "1 / width")  # the second axis, so the two swap
        tab.until(lambda: tab.address()["x"] == ["1 / width"])
        tab.type("reduce", "argmax:steps")
        tab.shows([1.5, 3, 9])
        tab.page.select_option(".y select", "steps_at_max_error")
        tab.page.locator(".side").get_by_text("steps at max error").wait_for()
        tab.open(f"{viewer.url}&y=sharpness&x=steps").type("reduce", "mean:width")
        tab.shows([3] * 4)
        assert not tab.page.is_visible(".problem")


def test_a_tab_follows_a_cube_that_is_replaced(tab, tmp_path):
    def replace_by(**columns):
        shutil.rmtree(store := tmp_path / "c.zarr", ignore_errors=True)
        return lampost.import_runs(pd.DataFrame(columns), axes=list(columns)[:1], store=store)

    with exploring(replace_by(a=[1, 2], loss=[3.0, 4.0]), tab) as viewer:
        tab.open(viewer.url).shows([3, 4])
        replace_by(a=[1, 2], loss=[5.0, 6.0])
        tab.shows([5, 6])
        replace_by(b=[1, 2, 3], error=[7.0, 8.0, 9.0])
        tab.shows([7, 8, 9])
        tab.until(lambda: not tab.page.is_visible(".problem"))


def test_a_bookmark_outlasts_its_token(tab, viewer):
    bookmark = f"{viewer.url.partition('?')[0]}?y=y&x=a&sel=n=30&sel=kind=plain&alone&token=old"
    tab.open(viewer.url)
    tab.page.remove_listener("console", tab.on_console)  # the refusal is logged as an error
    tab.open(bookmark).shows([35, 65, 125, 155])


def test_labels_stay_text(tab, viewer):
    tab.open(f"{viewer.url}&y=y&x=a&by=kind&sel=n=10&alone")
    assert tab.page.get_by_text(HOSTILE, exact=True).count() == 1
    assert tab.page.get_by_text("kind = <img src=x").count() == 1
    tab.page.select_option(".x select", "kind")
    tab.until(lambda: tab.address()["x"] == ["kind"])
    tab.hover(0, 10 + len(HOSTILE), HOSTILE)
    tab.open(f"{viewer.url}&y=<img src=x onerror=alert(1)>")
    assert tab.page.get_by_text("The address could not be followed").is_visible() and tab.column(
        "points", "x"
    )
    assert tab.page.locator("img").count() == 0


def test_it_follows_a_sweep_that_extends_the_cube(tab, tmp_path, client):
    project = Project(tmp_path).write(MODEL, grid={"a": [1, 5], "n": 10}, methods=["exact"])
    with exploring(lampost.sweep(project.study, client=client), tab) as viewer:
        tab.open(viewer.url).shows([15, 55])
        tab.zoom((2, 20), (4, 50))
        zoomed = tab.page.evaluate(RANGES)
        project.write(MODEL, grid={"a": [1, 5, 7], "n": 10}, methods=["exact"])
        run = threading.Thread(target=project.sweep, args=[client])
        run.start()
        try:
            tab.page.get_by_text("1 pending").wait_for()
            assert tab.page.evaluate(RANGES) == zoomed
            tab.page.locator(".bk-tool-icon-reset").click()
            tab.hover(7, 0.03, "y is pending", "foot")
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


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("firefox-esr"), reason="needs Debian's Firefox")
def test_firefox_draws_the_page_and_follows_the_pointer(viewer, tmp_path):
    port = free_port()
    words = [
        "firefox-esr",
        "--headless",
        "--no-remote",
        "--profile",
        tmp_path,
        "--remote-debugging-port",
        port,
    ]
    (tmp_path / "user.js").write_text(
        'user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);'
    )
    with background(*words):
        wait_for(lambda: is_listening(port))
        link = websocket.create_connection(f"ws://127.0.0.1:{port}/session", 120, suppress_origin=True)

        def ask(method, **params):
            link.send(json.dumps({"id": 1, "method": method, "params": params}))
            return json.loads(link.recv())["result"]

        def evaluate(code):
            found = ask(
                "script.evaluate", expression=f"JSON.stringify({code})", target=tab, awaitPromise=False
            )
            return json.loads(found.get("result", {}).get("value", "null"))

        ask("session.new", capabilities={})
        tab = {"context": ask("browsingContext.create", type="tab")["context"]}
        ask(
            "browsingContext.navigate",
            url=f"{viewer.url}&y=y&x=a&by=n&sel=kind=plain",
            wait="complete",
            **tab,
        )
        wait_for(lambda: evaluate("Bokeh.documents[0].is_idle"))

        def told():
            x, y = map(round, evaluate(f"({PIXEL})([2, 65, 'default'])"))
            moves = [{"type": "pointerMove", "x": x + step, "y": y} for step in (1, 0)]
            ask("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}], **tab)
            return "y_mc = 65.5 ± 0.25" in (evaluate("document.querySelector('.pointer').textContent") or "")

        wait_for(told, 60)
