"""`lampost plot`, and the fitness of a figure for print."""

import io
import logging

import numpy as np
import pandas as pd
import pytest
from drawing import curves, measured, new_axes, plot
from matplotlib.text import Text
from toy_cubes import grid

import lampost
from lampost import InputError
from lampost_analysis import figures
from lampost_analysis.plotting import lettering
from lampost_analysis.plotting.style import finish, styled

COLUMN = {"figure.figsize": (3.375, 2.5), "font.size": 8}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plotted")
    for name, axis in (("first", "a"), ("second", "b")):
        rows = [{axis: at, "k": k, "loss": at + k} for at in (1, 2, 4) for k in range(5)]
        lampost.import_runs(pd.DataFrame(rows), axes=[axis, "k"], store=folder / f"{name}.zarr")
    return [str(folder / f"{name}.zarr") for name in ("first", "second")]


def test_several_cubes_share_a_figure_each_with_its_own_x_and_colours(stores, tmp_path):
    plot(
        *stores, "--x", "a", "--x", "1 / b", "--sel", "k=0", "--sel", "b=2:4", "--out", tmp_path / "both.csv"
    )
    table = pd.read_csv(tmp_path / "both.csv").groupby("cube")
    assert table.get_group("first")["a"].tolist() == [1, 2, 4]
    assert table.get_group("second")[["1 / b", "loss"]].values.tolist() == [[0.5, 2], [0.25, 4]]
    plot(
        *stores,
        "--x",
        "a",
        "--x",
        "1 / b",
        "--by",
        "k",
        "--size",
        "5x4",
        "--out",
        tmp_path / "new/both.svg",
    )
    assert b'width="360pt"' in (tmp_path / "new/both.svg").read_bytes()

    with styled(None):
        ax = new_axes()
        for store, x in zip(stores, ("a", "1 / b"), strict=True):
            figures.plot(store, ax, x=x, by="k", label=x)
        assert len({line.get_color() for line in curves(ax)}) == len(ax.get_legend().get_texts()) == 10
    assert ax.get_xlabel() == r"a,  $1/b$"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--x", "a"], "second: unknown name"),
        (["--x", "a"] * 3, "3 times for 2 cubes"),
        (["--map", "k"], "only as lines"),
        (["--size", "big"], "inches"),
        (["--by", "k", "--size", "1x1"], "no room"),
        (["--xlim", "5"], "two different numbers"),
        (["--title", r"$\bad{$"], "cannot be typeset"),
        (["--out", "figure.doc"], "ends in .pdf"),
    ],
)
def test_the_command_refuses_by_cause_and_leaves_no_file(stores, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plot(*stores, "--out", tmp_path / "figure.pdf", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layout", ["constrained", None])
@pytest.mark.parametrize(
    "kinds", [["a", "b"], list("abcdef"), [f"a rather long label, number {n}" for n in range(6)]]
)
def test_in_one_column_all_text_scales_and_the_legend_covers_no_data(kinds, layout):
    """The pixels under the legend are compared with and without the curves."""
    x = np.linspace(0, 1, 50)
    values = np.sin(9 * x * np.arange(len(kinds))[:, None]) if len(kinds) > 2 else [x, x**2]
    with styled(None, COLUMN):
        figures.plot(
            measured(("kind", "x"), values, kind=kinds, x=x), ax := new_axes(layout), x="x", by="kind"
        )
        canvas, legend = ax.figure.canvas, ax.get_legend()
        canvas.draw()
        assert max(each.get_fontsize() for each in ax.figure.findobj(Text) if each.get_text()) == 8
        box = legend.get_window_extent()
        assert ax.figure.bbox.padded(1).count_contains(box.corners()) == 4
        assert box.overlaps(ax.bbox) == (len(kinds) == 2)
        ax.figure.set_layout_engine("none")
        legend.set_visible(False)
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3].astype(int)
    under = pixels[int(box.y0) : int(box.y1), int(box.x0) : int(box.x1)]
    assert np.ptp(pixels, axis=2).max() > 100 and np.ptp(under, axis=2).max() == 0  # only greys


@pytest.mark.parametrize("name", ["slice_curves", "heat_map"])
def test_thousands_of_labels_get_a_few_ticks_that_do_not_collide(name):
    cube = measured(("tag", "b"), np.ones((3000, 2)), tag=sorted(f"model {n}" for n in range(3000)), b=[1, 2])
    getattr(figures, name)(cube, ax := new_axes(), **{"along" if name == "slice_curves" else "x": "tag"})
    numbers = [int(tick.get_text().split()[1]) for tick in ax.get_xticklabels()]
    assert 4 <= len(numbers) <= 8 and numbers == sorted(numbers) and ax.get_xticklabels()[0].get_rotation()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{"x": "kind", "by": "width"}, {"x": "x", "by": ["kind", "width"]}, {"x": "x"}]
)
def test_letters_that_no_font_has_raise_no_warning(options, monkeypatch, caplog):
    monkeypatch.setattr(lettering, "_font_with", lambda letter: "")
    with styled(None), caplog.at_level(logging.WARNING):
        cube = grid(methods=["exact"], width=[1, 2], x=[0.1, 0.2], kind=["日本", "한"])
        table = figures.plot(cube, ax := new_axes(), **options)
        ax.figure.savefig(io.BytesIO(), format="pdf")
    assert not caplog.records and "No installed font has" in table.attrs["notes"][-1]
    assert any("[U+65E5][U+672C]" in each.get_text() for each in ax.figure.findobj(Text))


@pytest.mark.filterwarnings("error")
def test_a_letter_takes_an_installed_font_that_has_it():
    with styled(None, {"font.family": "STIXGeneral"}):
        (ax := new_axes()).set_title("$x$ = ☃")  # matplotlib's own DejaVu has it
        assert not finish(ax) and ax.get_title() == "x = ☃"
        ax.figure.canvas.draw()


def test_large_round_ticks_are_powers_of_ten():
    (ax := new_axes()).semilogx([1.1e9, 3.3e9], [1, 2])
    finish(ax)
    assert r"$2 \times 10^{9}$" in [tick.get_text() for tick in ax.get_xticklabels()]
    assert ax.xaxis.get_major_formatter()(2e9 * (1 + 2e-16), 0) == r"$2 \times 10^{9}$"
