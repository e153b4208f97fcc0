"""A slice is read without the chunks that lie outside it."""

import dask.array as da
import numpy as np
import xarray as xr
from drawing import measured
from hypothesis import given
from hypothesis import strategies as st

from lampost_analysis.plotting.picture import picture
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.view import View


@given(st.data())
def test_the_reader_gives_the_cells_asked_for_whatever_it_holds(data):
    values = np.arange(7 * 6 * 5.0).reshape(7, 6, 5)
    chunks = data.draw(st.tuples(*[st.integers(1, 7)] * 3))
    reader = Reader(
        xr.Dataset({"v": (("a", "b", "c"), da.from_array(values, chunks))}), data.draw(st.integers(0, 99))
    )
    for _ in range(3):
        a, (b, c) = (
            sorted(data.draw(st.sets(st.integers(0, 6), min_size=1))),
            data.draw(st.tuples(*[st.integers(0, 4)] * 2)),
        )
        found = reader.read(["v"], {"a": np.array(a), "b": np.array([b]), "c": np.array([c])}, ["b", "c"])
        assert found["v"].values.ravel().tolist() == values[a, b, c].tolist()


def test_only_the_chunks_of_the_slice_are_read_and_a_slider_within_them_reads_none():
    cube, touched = measured(("a", "b"), np.arange(64.0).reshape(8, 8), a=np.arange(8), b=np.arange(8)), []

    def watched(chunk, block_id):
        touched.append(block_id)
        return chunk

    cube["loss"] = cube["loss"].copy(
        data=da.from_array(cube["loss"].values, 4).map_blocks(watched, meta=np.empty((0, 0)))
    )
    reader = Reader(cube, spare=1000)
    for b, expected in ((1, [(0, 0), (1, 0)]), (3, []), (4, [(0, 1), (1, 1)])):
        touched.clear()
        shown = picture(reader, View("loss", "a", sel={"b": b}))
        assert sorted(touched) == expected and shown.cells.methods[0].values.tolist() == list(range(b, 64, 8))
