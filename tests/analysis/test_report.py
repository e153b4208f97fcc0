import json
import re
import shutil
from contextlib import closing

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from toy_cubes import bowl, grid

import lampost
from lampost import InputError
from lampost.status import Status
from lampost_analysis import Check, figures, index, report
from lampost_analysis.reporting.front import Front
from lampost_analysis.reporting.printer import Printer
from lampost_analysis.reporting.provenance import default_folder
from lampost_analysis.sections import Needs, Result, generic, section
from lampost_analysis.sections.generic import coverage
from lampost_analysis.verdicts import reach

HOSTILE = r"<script>alert(1)</script> $\bad{ `x`"


def verdicts(name, cube):
    return [part.passed for part in generic.SECTIONS[name].build(cube) if isinstance(part, Check)]


def new_axes():
    return matplotlib.figure.Figure().add_subplot()


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    cube = bowl(kind=["a", HOSTILE])
    cube["status_exact"][0, 0] = Status.PENDING
    cube.attrs["study"] = json.dumps({"name": HOSTILE, "description": HOSTILE, "grid": {"kind": [HOSTILE]}})
    return report(cube, tmp_path_factory.mktemp("reports") / "my report é")


@pytest.fixture
def point():
    return grid(methods=["exact"], width=10, x=0.3)


def test_a_report_has_its_page_results_figures_and_tables(written):
    folder = written.path.parent
    results = json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)
    assert written.passed and results["passed"] and not results["complete"]
    assert [check["passed"] for check in results["checks"]] == [True] * 3
    assert set(results["checks"][0]) >= {"name", "predicted", "measured", "uncertainty", "passed"}
    assert results["cells"]["exact"] == {"done": 28, "pending": 2, "failed": 0, "invalid": 0, "skipped": 0}
    for name in ("loss_along_x", "loss_map", "loss_conjecture_difference", "z_scores"):
        assert {path.suffix for path in folder.glob(f"figures/{name}.*")} == {".pdf", ".png", ".csv"}
    assert pd.read_csv(folder / "tables/differences.csv")["largest"].tolist() == pytest.approx([0.1])
    assert r"\toprule" in (folder / "tables/claims.tex").read_text()
    page = written.path.read_text()
    assert "2 cells are pending" in page and "never runs your model" in page
    assert "<script" not in page


def test_the_front_page_says_what_was_swept_and_found_before_the_checks(written):
    page = written.path.read_text()
    marks = ["What was swept", "What was found", 'class="headline"', "Contents", 'id="checks"', 'id="claims"']
    assert sorted(marks, key=page.index) == marks
    front = re.sub(r"<[^>]*>", "", page[page.index(marks[0]) : page.index(marks[3])]).replace("\xa0", " ")
    assert "grid of 30 points" in front and "x (5 values from 0.1 to 0.5)" in front
    assert "loss is least, 0.001, at" in front and "Random sampling agrees" in front
    assert all(f'id="{target}"' in page for target in re.findall(r'href="#([^"]+)"', page))


def test_the_front_page_gives_a_claim_only_with_its_verdict(tmp_path, point):
    def judged(title, check):
        return section(title, claim=f"{title} is so.")(lambda cube: [check])

    checks = {"A": Check.never("a", 0, ""), "B": Check.never("b", 1, ""), "C": Check.undecided("c", "more")}
    page = report(point, tmp_path, sections=[judged(*each) for each in checks.items()]).path.read_text()
    assert page.index("Not borne out:</b> B is so.") < page.index("<li>A is so.") and "C is so" not in page


@pytest.mark.slow
def test_pages_render_offline_in_chromium(written, tmp_path):
    from playwright.sync_api import sync_playwright

    alone = shutil.copy(written.path, tmp_path / "alone.html")
    overview = index([written.path.parent], tmp_path / "overview")
    requests, problems = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.set_default_timeout(0)  # a busy machine is no fault, and the suite has a limit of its own
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "requestfailed", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(alone.as_uri())
        assert page.inner_text("h1") == HOSTILE
        assert page.locator(".claims tbody tr").count() == len(written.checks)
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 4 and min(widths) > 1000
        assert page.eval_on_selector("math", "math => math instanceof MathMLElement && math.clientWidth >= 0")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1000})  # A4, less its margins
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator(".front").bounding_box()["height"] < 900
        page.goto(overview.as_uri())
        page.click(".card")
        page.wait_for_selector("#claims")
        browser.close()
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [
        path.as_uri() for path in (alone, overview, written.path)
    ]


def test_a_shifted_estimate_or_exact_value_fails():
    assert verdicts("agreement", bowl()) == [True, True]
    for name in ("loss", "loss_mc"):
        cube = bowl()
        cube[name][1, 2] += 0.01  # ten standard errors
        assert not verdicts("agreement", cube)[0]
    cube = bowl()
    cube["loss_mc"] += 0.0025  # in every cell, and too little to stand out in any
    assert verdicts("agreement", cube) == [True, False]
    for name, value in [("loss_mc_se", np.nan), ("loss_mc", np.inf)]:
        cube = bowl()
        cube[name][0, 0] = value
        assert not any(verdicts("agreement", cube))


def test_estimates_without_noise_neither_dilute_nor_escape_the_scores():
    cube = bowl()
    cube["loss_mc"][:2], cube["loss_mc_se"][:2] = cube["loss"][:2], 0.0
    cube["loss_mc"][1] *= 1 + 1e-15
    assert len(figures.z_scores(cube, new_axes())) == 5
    cube["loss_mc"][0, 0] += 1e-6
    assert not any(verdicts("agreement", cube))


@pytest.mark.parametrize(
    ("count", "samples"), [(1, 4000), (1, 2), (30, 3), (400, 4), (30, 10), (300, 4000), (20_000, 100)]
)
def test_honest_scores_raise_few_false_alarms(count, samples):
    freedom = generic.agreement._freedom(samples)
    scores = np.random.default_rng(0).standard_t(samples - 1, size=(2_000_000 // count, count))
    scatter, allowed = generic.agreement._scatter(scores, freedom)
    alarms = (np.abs(scores).max(axis=1) > reach(count, freedom, 1e-4)) | (scatter > allowed)
    assert alarms.mean() < 1e-3


@pytest.fixture(scope="module")
def bundled():
    axes = {"nu": np.geomspace(0.1, 10, 200), "width": [20, 200, 2000], "depth": [1, 4, 16]}
    return grid("deep_linear", ["exact", "asymptotic"], n_data=10, alpha0=0.5, **axes)


@pytest.mark.parametrize(
    ("name", "factor"),
    [("log_evidence", 1.001), ("variance_ratio_limit", 0.999), ("excess_kurtosis", np.nan)],
)
def test_one_altered_number_is_found_among_many(bundled, monkeypatch, name, factor):
    monkeypatch.setattr(coverage, "_SECONDS", 0)  # so it is not found by luck
    cube = bundled.copy(deep=True)
    cube[name][137, 1, 2] *= factor
    assert verdicts("recomputation", cube) == [False]


def test_altered_variables_and_coordinates_are_found(bundled):
    assert verdicts("recomputation", bundled) == [True]
    assert verdicts("recomputation", bundled.isel(nu=0, width=0, depth=0)) == [True]
    for name in ("log_density", "lambda_post"):
        cube = bundled.copy(deep=True)
        cube[name].values[...] *= 1 + 1e-6
        assert verdicts("recomputation", cube) == [False]


def recomputed(cube):
    *_, table = generic.SECTIONS["recomputation"].build(cube)
    return table.data.set_index("method")["recomputed"].to_dict()


def test_cheap_cells_are_all_recomputed_and_dear_ones_by_their_cost(bundled, monkeypatch):
    assert recomputed(bundled) == {"exact": 1800, "asymptotic": 1800}
    monkeypatch.setattr(coverage, "_SECONDS", 1000)
    monkeypatch.setattr(coverage, "_HANDLING_SECONDS", 0.999)
    monkeypatch.setattr(coverage, "_BATCH", 400)
    monkeypatch.setattr(coverage, "_suspects", lambda values, done: ~done)
    assert recomputed(bundled) == {"exact": 1001, "asymptotic": 1001}


def sampled(seed):
    """A cube that records the seed 0."""
    point = {"nu": [0.5, 2], "width": 20, "depth": 2, "n_data": 10, "alpha0": 0.5}
    settings = {"samples": 200, "seed": seed}
    cube = lampost.evaluate("deep_linear", methods=["exact", "monte_carlo"], monte_carlo=settings, **point)
    identity = {
        "model": "deep_linear",
        "revision": "1",
        "monte_carlo.samples": "200",
        "monte_carlo.seed": "0",
    }
    return cube.copy(deep=True).assign_attrs(fingerprint=json.dumps({"monte_carlo": identity}))


@pytest.mark.parametrize("name", ["variance_ratio_mc", "log_evidence_mc_se", "effective_samples"])
def test_an_altered_sampled_number_is_found_even_within_its_error(name):
    cube = sampled(0)
    assert recomputed(cube) == {"exact": 2, "monte_carlo": 2}
    cube[name][1] *= 1.001
    assert verdicts("agreement", cube) == [True, True] and verdicts("recomputation", cube) == [False]


def test_other_random_draws_are_no_alteration():
    assert recomputed(sampled(1)) == {"exact": 2, "monte_carlo": 0}


def test_the_methods_that_a_subclass_inherits_are_recomputed(bundled):
    identities = {
        "exact": {"model": "deep_linear", "revision": "1"},
        "asymptotic": {"model": "mine.py:Mine", "code": "1"},
    }
    cube = bundled.assign_attrs(model="mine.py:Mine", fingerprint=json.dumps(identities))
    assert recomputed(cube) == {"exact": 1800, "asymptotic": 0}


def test_code_that_a_cube_names_is_never_run(tmp_path, monkeypatch, point):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("open('ran', 'w')\ndef f(x): return x")
    point.attrs["model"] = "mine.py:f"
    assert report(point, "report").passed
    point.attrs["model"] = "kernel_ridge"
    with pytest.raises(Needs, match="activation"):
        verdicts("recomputation", point.assign_coords(activation="mine.py:f"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("state", [Status.FAILED, Status.PENDING, Status.INVALID])
def test_a_cube_without_results_fails(tmp_path, state):
    cube = bowl()
    for method in ("exact", "conjecture", "monte_carlo"):
        cube[f"status_{method}"][:] = state
    assert [check.passed for check in report(cube, tmp_path).checks] == [False]
    assert not (tmp_path / "figures").exists()


def test_one_failed_cell_fails():
    cube = bowl()
    cube["status_monte_carlo"][0, 0] = Status.FAILED
    assert verdicts("states", cube) == [False]


def test_a_broken_section_is_reported_apart_from_the_checks(tmp_path, point):
    @section("Broken")
    def broken(cube):
        yield Check("so far so good", 1, 1, 0, True)
        raise ZeroDivisionError("oops")

    written = report(point, tmp_path, sections=[broken])
    assert not written.passed and all(check.passed for check in written.checks)
    assert "FAILED" not in written.summary() and "Broken: ZeroDivisionError: oops" in written.summary()
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["errors"] == ["Broken: ZeroDivisionError: oops"] and not results["passed"]
    assert "oops" in written.path.read_text() and "banner fail" not in written.path.read_text()


def test_a_section_adds_checks_of_each_verdict_and_a_key(tmp_path, point):
    @section("Mine", checks=["not a number", "never reached"])
    def mine(cube):
        yield Check("not a number", 1, np.nan, np.inf, True)
        yield Result("mine", {"values": [np.float32(0.5), np.inf]})
        yield Result("passed", True)
        raise Needs("more widths")

    assert "Checks: 1 of 1 FAILED" in report(point, tmp_path, sections=[mine]).summary()
    results = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert results["checks"][0]["measured"] is None and results["checks"][0]["verdict"] == "does not hold"
    assert results["mine"] == [{"values": [0.5, "inf"]}] and results["passed"] is False
    waiting = results["undecided"][0]
    assert (waiting["name"], waiting["verdict"], waiting["needs"]) == (
        "never reached",
        "undecided",
        "more widths",
    )


@pytest.mark.parametrize(
    "axes",
    [
        {
            "width": xr.DataArray([100, 10, 10], dims="pair"),
            "x": xr.DataArray([1.0, 3, 2], dims="pair"),
            "kind": ["a", "b"],
        },
        {"width": [10, 100], "x": 0.3, "kind": [HOSTILE, "_b", "c"]},
        {"width": [10, 100], "x": [-1e200, 0.0, 1.0, 1.3e154]},
    ],
    ids=["zip", "text", "infinite"],
)
@pytest.mark.parametrize("name", ["slice_curves", "heat_map", "method_difference"])
def test_figures_draw_only_finished_cells_of_any_grid(axes, name):
    cube = grid(methods=["exact", "conjecture"], **axes)
    cube["status_exact"].values.flat[-1] = Status.PENDING
    cube["loss"].values.flat[-1] = 12345.0
    ax = new_axes()
    data = getattr(figures, name)(cube, ax)
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() and ax.get_ylabel()
    assert set(data["loss"].dropna()) == set(cube["loss"].values.flat[:-1])


def test_a_figure_takes_its_axes_by_name_and_finds_the_filled_slice():
    cube = bowl(kind=["a", "b", "c"])
    cube["status_exact"].loc[{"kind": ["a", "b"]}] = Status.PENDING
    ax = new_axes()
    figures.slice_curves(cube, ax, along="width", by="x")
    assert ax.get_title() == "kind = c" and ax.get_xscale() == "log"
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[10, 0.14], [100, 0.05], [1000, 0.041]])


@pytest.mark.parametrize("name", ["slice_curves", "method_difference"])
def test_no_line_joins_zip_rows_that_share_a_value(name):
    rows = {"width": [10, 100, 10, 100], "x": [0.1, 0.1, 0.9, 0.9]}
    cube = grid(**{name: xr.DataArray(values, dims="row") for name, values in rows.items()})
    getattr(figures, name)(cube, ax := new_axes(), along="width")
    drawn = [line for line in ax.lines if len(line.get_xdata())]
    assert drawn and all(line.get_linestyle() == "None" and line.get_marker() != "None" for line in drawn)


def test_a_heat_map_tells_the_rows_of_a_zip_apart():
    rows = {"x": [0.9, 0.1, 0.9], "kind": ["a", "a", "b"]}
    cube = grid(width=[10, 100], **{name: xr.DataArray(values, dims="row") for name, values in rows.items()})
    figures.heat_map(cube, ax := new_axes(), x="width", y="x")
    assert ax.get_ylabel() == "x,  kind"
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["$0.9$, a", "$0.1$, a", "$0.9$, b"]
    np.testing.assert_allclose(ax.collections[0].get_array()[:, 0], [0.46, 0.14, 0.46])


def test_figures_avoid_an_axis_that_the_variable_ignores():
    ax = new_axes()
    figures.heat_map(bowl(kind=list("abcdefgh"), x=[0.1, 0.2]), ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width  $N$", "x")
    with pytest.raises(Needs, match="varies"):
        figures.heat_map(bowl(), new_axes(), variable="loss_conjecture")


def test_figures_are_the_same_with_or_without_the_helper_process(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)  # one core gets no helper
    with closing(Printer()) as printer:
        stems = [str(tmp_path / str(number)) for number in range(3)]
        with matplotlib.rc_context({"savefig.dpi": 20}):
            for stem in stems:
                canvas = matplotlib.figure.Figure()
                canvas.text(0.5, 0.5, "$x$")
                printer.submit(canvas, stem)
            printer.finish(stems[2])
            assert printer._jobs[stems[0]].result()
            printer._helper.kill()
            printer.finish(stems[1])
    assert len({path.read_bytes() for path in tmp_path.glob("*.png")}) == 1
    assert len(list(tmp_path.iterdir())) == 6


def test_the_style_can_be_replaced(tmp_path):
    cube = grid(methods=["exact"], width=[1, 2], x=0.3)
    (tmp_path / "mine.mplstyle").write_text("figure.figsize: 3, 2\nsavefig.dpi: 50\n")
    before = dict(matplotlib.rcParams)
    report(cube, tmp_path / "report", style=tmp_path / "mine.mplstyle")
    assert imread(tmp_path / "report/figures/loss_along_width.png").shape[:2] == (100, 150)
    assert dict(matplotlib.rcParams) == before
    with pytest.raises(InputError, match="neither a style file"):
        report(cube, tmp_path / "report", style="no-such-style")


def test_only_a_reports_own_files_are_replaced(written, tmp_path, point):
    folder = shutil.copytree(written.path.parent, tmp_path / "report")
    mine = [folder / "figures/mine.png", folder / "notes.txt", tmp_path / "outside.txt"]
    for path in mine:
        path.write_text("mine")
    with (folder / ".lampost-report").open("a") as manifest:
        manifest.write("../outside.txt\nnotes.txt\n")
    report(point, folder)
    assert [path.name for path in (folder / "figures").iterdir()] == ["mine.png"]
    assert {path.read_text() for path in mine} == {"mine"}


@pytest.mark.parametrize("name", ["index.html", "results.json", "tables/cells.csv", "tables", "zarr.json"])
def test_a_folder_of_other_things_is_refused_untouched(tmp_path, point, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="another --out"):
        report(point, tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("results/a.zarr/", "results/a-report"),
        ("v1.2", "v1.2-report"),
        ("s3://bucket/x/a.zarr", "results/a-report"),
    ],
)
def test_default_folder(source, folder):
    assert default_folder(source).as_posix() == folder


def test_the_index_shows_each_verdict(written, tmp_path, point):
    point["status_exact"][...] = Status.FAILED
    failed = report(point, tmp_path / "failed")
    page = index([written.path.parent, failed.path], tmp_path).read_text()
    assert "Checks failed in 1 of 2" in page and 'href="failed/index.html"' in page and "<script" not in page
    with pytest.raises(InputError, match="report of its own"):
        index([written.path.parent], tmp_path / "failed")
    with pytest.raises(InputError, match="does not hold"):
        index([tmp_path / "nothing"], tmp_path)


def test_the_front_page_ranks_settings_by_their_mean_and_leads_with_what_was_refined():
    loss = (("lr", "repeat"), [[1.0, 3], [-1, 9]])
    study = json.dumps({"refine": {"variable": "loss"}})
    cube = xr.Dataset({"a": loss, "loss": loss}, {"lr": [0.5, 0.99999], "repeat": [0, 1]}, {"study": study})
    front = Front.of(cube, [])
    assert front.findings[0].text == (
        "The mean of `loss` over the repeats is least, $2$ ± $1$, at lr = $0.5$; "
        "and greatest, $4$ ± $5$, at lr = $0.99999$."
    )
