"""The viewer's controls, without a browser."""

import itertools
from urllib.parse import parse_qs

import pytest
from bokeh.document import Document
from drawing import training
from toy_cubes import bowl, grid

from lampost.status import Status
from lampost_analysis.plotting.picture import picture
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.view import View
from lampost_analysis.viewer.page import Page


def test_the_viewer_draws_every_reduction_that_plot_does():
    cube = training(1.0, Status.DONE)
    for x, reduce in itertools.product(
        ("1 / lr", "step / lr", "lr"), ("mean:lr", "min:step", "last:step; max:lr")
    ):
        page = Page(Document(), cube, "runs", {})
        for name, text in (("formula", x), ("reduce", reduce)):
            page._document.get_model_by_name(name).value = text
            page._apply()
            assert not page._problem.text, (x, reduce)
        assert "; ".join(page._shown.cut.view.reduce) == reduce


def test_the_viewer_takes_none_of_its_own_updates_for_a_choice():
    page = Page(Document(), bowl(), "bowl", {"x": ["x"], "by": ["width"]})
    page._document.get_model_by_name("x").value = "width"
    page._apply()
    assert (page._shown.cut.view.x, page._shown.cut.view.by) == ("width", ("x",)) and not page._waiting


@pytest.mark.parametrize("kind", ["a,b", "[64, 64]", "1:2", "a=b&c 日本 ", "1.0"])
def test_an_address_gives_the_same_slice_again(kind):
    cube = grid(methods=["exact"], width=[10, 20], x=[0.1 * 3, 1e-7, 2.0], kind=["-", kind, "z"])
    first = picture(Reader(cube), View("loss", "width", xlim=(None, 15.5)))
    again = picture(Reader(cube), View.parse(parse_qs(first.cut.view.query())))
    assert again.cut.view == first.cut.view and again.table()["kind"].tolist() == [kind] * 2
