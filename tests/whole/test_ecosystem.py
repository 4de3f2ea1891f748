"""Real client libraries. Their results must equal those on NumPy, and stay our arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

SHAPES = [(60, 6), (5001, 8)]


def test_scikit_learn_and_scipy():
    """SciPy reads its switch when it is first imported, so these need a process of their own."""
    pytest.importorskip("sklearn", minversion="1.8")
    file = os.path.join(os.path.dirname(__file__), "..", "array_api_clients.py")
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "NDFUSE_CACHE_DIR": nd.config().cache_dir}
    command = [sys.executable, "-W", "error", file]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize("shape", SHAPES)
def test_einops(mode, shape):
    einops = pytest.importorskip("einops.array_api")

    def program(xp, x):
        packed, shapes = einops.pack([x, x[:, 0]], "n *")
        return (
            einops.rearrange(x, "n (a b) -> b (n a)", a=2),
            einops.rearrange([x, x * 2], "k n m -> n (k m)"),
            einops.reduce(x, "n (a b) -> n a", "mean", a=2),
            einops.repeat(x, "n m -> n m 3"),
            einops.unpack(packed, shapes, "n *"),
        )

    check(program, sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
def test_xarray(mode, shape):
    xarray = pytest.importorskip("xarray")

    def program(xp, x):
        a = xarray.DataArray(x, dims=("time", "place"), coords={"place": np.arange(shape[1])})
        results = (
            (a - a.mean("time")) / a.std("time"),
            np.exp(a).sum("place"),
            a.where(a > 0).max("time"),
            a.where(a > 0).fillna(3).T,
            a.isel(time=slice(1, None, 2)).sel(place=[1, 3]),
            xarray.concat([a, a * 2], "time").cumsum("time"),
            a.dot(a, dim="place"),
            a.diff("time").clip(0, 1).astype("float32"),
            a.shift(time=1).roll(place=1),
            a.rolling(time=3).mean(),
            a.groupby(a.place % 2).sum(),
            xarray.cross(a[:, :3], a[0, :3] + 1, dim="place"),
            a + x,
            x + a,
        )
        assert "time" in repr(a) and "time" in a._repr_html_()
        return [result.data for result in results]

    check(program, sample(shape), tolerance=1e-12)


def test_dask_chunks():
    array = pytest.importorskip("dask.array")
    array.register_chunk_type(nd.NDArray)

    def program(xp, x):
        a = array.from_array(x, (200, 201), asarray=False)
        results = (
            (a - a.mean(0)) / a.std(),
            np.exp(a).sum(1, keepdims=True).squeeze(1),
            a.T @ a,
            a.astype("float32").reshape(-1)[::7],
            array.concatenate([a, a]).rechunk(300).max(0),
            a.cumsum(0),
            a[[3, 250, 1]],
            array.where(a > 0, a, 0),
        )
        return [result.compute(scheduler="threads") for result in results]

    check(program, sample((401, 300)), tolerance=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_pandas(shape):
    pandas = pytest.importorskip("pandas")
    data = sample(shape)
    x = nd.asarray(data) * 2
    frame, expected = pandas.DataFrame(x), pandas.DataFrame(data * 2)
    frame["more"], expected["more"] = x[:, 0] + 1, data[:, 0] * 2 + 1
    pandas.testing.assert_frame_equal(frame, expected)
    pandas.testing.assert_series_equal(pandas.DataFrame({0: x[:, 0]})[0], expected[0])
    series = pandas.Series(x[:, 0], name=0, copy=True)
    pandas.testing.assert_series_equal(series + x[:, 0], 2 * expected[0])
    pandas.testing.assert_series_equal(x[:, 0] + series, 2 * expected[0])
    assert_same(nd.asarray(frame), expected.to_numpy())
    frame.iloc[0, 0] = series.iloc[0] = 99
    assert_same(x, data * 2)


def test_matplotlib_draws_the_same_picture():
    figures = pytest.importorskip("matplotlib.figure")
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    def pixels(x):
        figure = figures.Figure((4, 1), 50)
        lines, image, bars, field = figure.subplots(1, 4)
        lines.plot(x[0].cumsum(), x[:, :2])
        lines.scatter(x[0], x[1], c=x[2], s=abs(x[3]))
        image.imshow(x, vmax=x.max())
        bars.hist(x[0])
        bars.bar(x[0], x[1])
        field.contourf(x)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    data = sample((12, 12))
    np.testing.assert_array_equal(pixels(nd.asarray(data)), pixels(data))


def test_pillow():
    images = pytest.importorskip("PIL.Image")
    data = sample((4, 5, 3), np.uint8)
    assert_same(nd.asarray(images.fromarray(nd.asarray(data))), data)
