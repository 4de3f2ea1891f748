"""`ndfuse demo` reads any picture, writes it in few colours and leaves the input alone."""

import sys

import numpy as np
import pytest
from PIL import Image

import ndfuse as nd
from ndfuse import _demo
from ndfuse._demo import kmeans, pictures
from ndfuse.cli import main

COLOURS = np.random.default_rng(0).integers(0, 256, (20, 30, 4), dtype=np.uint8)
PIXELS = COLOURS[..., :3].reshape(-1, 3).astype(np.float32)


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(path="quantised.png"):
    with Image.open(path) as image:
        return np.asarray(image)


def count_colours(picture):
    return len(np.unique(picture[..., :3].reshape(-1, 3), axis=0))


def quantised(xp):
    blocks = kmeans.quantise(xp.asarray(PIXELS), xp.asarray(kmeans.first_palette(PIXELS, 5)))
    return np.concatenate([np.asarray(block) for block in blocks])


def test_the_default_photograph(capsys):
    assert main(["demo", "--colours", "3"]) == 0
    assert written().shape == (427, 640, 3)
    assert count_colours(written()) == 3
    output = capsys.readouterr().out
    assert all(word in output for word in ("NumPy", "ndfuse", "agree"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_every_mode(mode):
    Image.fromarray(COLOURS).convert("RGB").convert(mode).save("in.tiff")
    assert main(["demo", "in.tiff", "--colours", "4"]) == 0
    assert written().shape[:2] == (20, 30)
    assert 2 <= count_colours(written()) <= 4


def test_transparency_is_kept_where_the_format_has_it():
    Image.fromarray(COLOURS).save("in.png")
    assert main(["demo", "in.png"]) == main(["demo", "in.png", "-o", "out.jpg"]) == 0
    np.testing.assert_array_equal(written()[..., 3], COLOURS[..., 3])
    assert written("out.jpg").shape == (20, 30, 3)


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("in.png")
    assert pictures.read(tmp_path / "in.png").colours[0, :, 0].tolist() == [0, 100, 255]


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOURS).convert("RGB").save("in.jpg", exif=exif)
    assert pictures.read(tmp_path / "in.jpg").colours.shape == (30, 20, 3)


def test_one_pixel():
    Image.new("RGB", (1, 1), (9, 8, 7)).save("in.png")
    assert main(["demo", "in.png"]) == 0
    assert written().tolist() == [[[9, 8, 7]]]


@pytest.mark.parametrize("pairs", [kmeans.MAX_PAIRS, 1_111])
def test_compiled_kernels_agree_with_numpy(pairs, monkeypatch):
    monkeypatch.setattr(kmeans, "MAX_PAIRS", pairs)
    with nd.config(mode="compiled"):
        assert kmeans.agree(PIXELS, quantised(nd), quantised(np))


def test_agreement_allows_a_flipped_label_and_no_more():
    expected = quantised(np)
    flipped = expected.copy()
    flipped[0] = expected[1]
    assert kmeans.agree(PIXELS, flipped, expected)
    for wrong in (expected[::-1], expected + 20, expected * np.nan):
        assert not kmeans.agree(PIXELS, wrong, expected)


def test_the_input_is_never_overwritten(tmp_path, capsys):
    Image.fromarray(COLOURS).save("quantised.png")
    assert main(["demo", str(tmp_path / "quantised.png")]) == 2
    assert "is the input" in capsys.readouterr().err
    np.testing.assert_array_equal(written(), COLOURS)


@pytest.mark.parametrize("name", ["missing.png", "words.png", "."])
def test_an_unreadable_picture_is_one_line(name, tmp_path, capsys):
    (tmp_path / "words.png").write_text("not a picture")
    assert main(["demo", name]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert f"cannot read {name}" in line


@pytest.mark.parametrize("module", ["PIL", "sklearn.datasets.images"])
def test_a_missing_extra_says_what_to_install(module, monkeypatch, capsys):
    monkeypatch.delattr(_demo, "pictures")
    monkeypatch.delitem(sys.modules, pictures.__name__)
    monkeypatch.setitem(sys.modules, module, None)
    assert main(["demo"]) == 1
    assert "ndfuse[demo]" in capsys.readouterr().err
