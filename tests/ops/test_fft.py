"""`nd.fft` against NumPy."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")

SHAPES = [(5, 12), (315, 900)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_axis(name, shape):
    def program(xp, x):
        function, x = getattr(xp.fft, name), x[::-1, ::2]
        return function(x), function(x, n=7, axis=0, norm="ortho"), function(x, 9, norm="forward")

    dtype = np.float32 if name in ("rfft", "ihfft") else np.complex64
    # On a GPU, CuPy chooses the layout.
    is_cpu = nd.config().default_device == nd.cpu()
    check(program, sample(shape, dtype), tolerance=1e-6, layout=is_cpu)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(name, shape):
    def program(xp, x):
        function = getattr(xp.fft, f"{name}n")
        return function(x), function(x, s=(7, -1), axes=(1, 0)), getattr(xp.fft, f"{name}2")(x)

    check(program, sample(shape, np.int32), tolerance=1e-14)


@pytest.mark.parametrize("shape", SHAPES)
def test_shifts_and_frequencies(shape):
    check(lambda xp, x: (xp.fft.fftshift(x), xp.fft.ifftshift(x, axes=0)), sample(shape))
    check(lambda xp: (xp.fft.fftfreq(shape[0], d=0.5), xp.fft.rfftfreq(shape[1])))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_transformed_in_single(dtype):
    x = nd.asarray(sample(16)).astype(dtype)
    assert_same(nd.fft.rfft(x), np.fft.rfft(x.numpy().astype(np.float32)))


def test_bits_do_not_depend_on_the_thread_count():
    x = nd.asarray(sample((701, 300), np.float32))
    with nd.config(threads=1):
        alone = nd.fft.fftn(x).tobytes()
    with nd.config(threads=3):
        assert nd.fft.fftn(x).tobytes() == alone


@pytest.mark.parametrize(
    ("error", "message", "program"),
    [
        (ValueError, "fft: needs a length", lambda x: nd.fft.fft(x, 0)),
        (ValueError, "ifft: norm must", lambda x: nd.fft.ifft(x, norm="none")),
        (ValueError, "fft: axis 1", lambda x: nd.fft.fft(x, axis=1)),
        (ValueError, "fftn: needs a length for each", lambda x: nd.fft.fftn(x, (2, 2), (0,))),
        (ValueError, "fftfreq: needs", lambda x: nd.fft.fftfreq(0)),
        (TypeError, "rfft: needs real", lambda x: nd.fft.rfft(x * 1j)),
    ],
)
def test_bad_input(error, message, program):
    with pytest.raises(error, match=message):
        program(nd.ones(4))
