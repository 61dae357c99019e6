import numpy as np
import pytest

from netgraph import FileError, NetgraphWarning
from netgraph.io.content import opened
from netgraph.io.images import ImageOptions, read_picture, write_image

Image = pytest.importorskip("PIL.Image")


def read(path, **options):
    with opened(path) as source:
        return np.asarray(read_picture(source, ImageOptions(**options)))


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("f4", 65535), ("i4", 255), ("i4", 65535)]
)
def test_a_tiff_of_wide_values_is_scaled_with_a_notice(tmp_path, dtype, white):
    values = (np.array([[0, 51, 102, 255]]) * white / 255).astype(dtype)
    Image.fromarray(values).save(tmp_path / "x.tiff")
    with pytest.warns(NetgraphWarning, match=f" {white} is taken to be white"):
        assert read(tmp_path / "x.tiff")[0, :, 0].tolist() == [0, 51, 102, 255]


@pytest.mark.parametrize("value", [-1, np.nan, 1e6])
def test_a_tiff_of_other_numbers_is_refused(tmp_path, value):
    Image.fromarray(np.float32([[0, value]])).save(tmp_path / "x.tiff")
    with pytest.raises(FileError, match=r"Save the values as \.npy"):
        read(tmp_path / "x.tiff")


def test_16_bit_grey_keeps_its_transparency(tmp_path):
    pytest.importorskip("PIL", "11", "an older Pillow cannot write the file")
    Image.fromarray(np.uint16([[2570, 2571]])).save(tmp_path / "x.png", transparency=2570)
    assert read(tmp_path / "x.png").tolist() == [[[10, 10, 10, 0], [10, 10, 10, 255]]]


def test_bigtiff_is_an_image(tmp_path):
    Image.fromarray(np.uint8([[3, 200]])).save(tmp_path / "x.tiff", big_tiff=True)
    assert read(tmp_path / "x.tiff")[0, :, 0].tolist() == [3, 200]


def test_webp_loses_nothing(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 4), np.uint8)
    pixels[0, 0, 3] = 0
    write_image(tmp_path / "x.webp", pixels, ImageOptions())
    np.testing.assert_array_equal(read(tmp_path / "x.webp"), pixels)


def test_the_longer_side_is_rounded_down(tmp_path):
    Image.new("L", (5, 3)).save(tmp_path / "x.png")
    assert read(tmp_path / "x.png", resize=(4,)).shape == (4, 6, 4)
