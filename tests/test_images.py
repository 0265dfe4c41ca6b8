import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)
MASK = GREY > 128


def depth_under(mask, path, scale):
    return images.depth_under(mask, images.load_depth(path, mask.shape[::-1], scale))


@pytest.mark.parametrize(
    "saved",
    [Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    + [Image.fromarray(GREY.astype(np.uint16) * 257)],
)
def test_grey_palette_alpha_and_16_bit_all_give_the_same_image(tmp_path, saved):
    saved.save(tmp_path / "a.png")
    assert_array_equal(images.load_image(tmp_path / "a.png"), np.dstack([GREY] * 3))


def test_transparent_parts_become_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert np.all(np.asarray(images.load_image(tmp_path / "a.png")) == 255)


def test_exif_rotation_is_applied_and_a_sideways_mask_is_refused(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=exif)
    image = images.load_image(tmp_path / "a.png")
    assert_array_equal(np.asarray(image)[..., 0], np.rot90(GREY, -1))
    Image.fromarray(MASK).save(tmp_path / "m.png")
    with pytest.raises(InputError, match=r"is 10x6, but the image is 6x10 \(after any EXIF"):
        images.load_mask(tmp_path / "m.png", image.size)


@pytest.mark.parametrize(
    "values",
    [
        MASK,
        MASK * np.uint8(1),
        MASK * np.uint8(255),
        np.dstack([MASK * np.uint8(200), 0 * GREY, 0 * GREY]),
        np.dstack([GREY[::-1]] * 3 + [MASK * np.uint8(255)]),
    ],
)
def test_masks_as_tools_save_them(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "m.png")
    assert_array_equal(images.load_mask(tmp_path / "m.png", (10, 6)), MASK)


@pytest.mark.parametrize(
    ("inside", "palette", "clear"),
    [(0, [255] * 3 + [0] * 3, None), (1, [0, 0, 0, 128, 0, 0], None), (1, [0] * 6, None), (0, [0] * 3 + [255] * 3, 1)],
)
def test_a_palette_masks_colours_count_and_not_their_order(tmp_path, inside, palette, clear):
    image = Image.fromarray(np.where(MASK, inside, 1 - inside).astype(np.uint8))
    image.putpalette(palette)
    image.save(tmp_path / "m.png", **({} if clear is None else {"transparency": clear}))
    assert_array_equal(images.load_mask(tmp_path / "m.png", (10, 6)), MASK)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (0 * GREY, "empty mask"),
        (GREY % 4, "several labels"),
        (np.where(MASK, 1, 255), "several labels"),
        (np.dstack([MASK, ~MASK, 0 * MASK]) * 255, "several labels"),
    ],
)
def test_unusable_masks(tmp_path, values, message):
    np.save(tmp_path / "m.npy", values)
    with pytest.raises(InputError, match=message):
        images.load_mask(tmp_path / "m.npy", (10, 6))


def test_a_box_is_x_then_y():
    assert_array_equal(images.mask_centroid(images.box_mask((2, 1, 7, 3), (10, 6))), [4, 1.5])


def test_sensor_depth_needs_its_unit_and_ignores_holes(tmp_path):
    depth = np.where(GREY > 220, 1500, 0).astype(np.uint16)
    Image.fromarray(depth).save(tmp_path / "d.png")
    assert depth_under(MASK, tmp_path / "d.png", 0.001) == 1.5
    with pytest.raises(InputError, match="unknown unit"):
        depth_under(MASK, tmp_path / "d.png", None)


def test_a_mask_with_soft_edges_or_saved_as_jpeg(tmp_path):
    mask = np.hypot(*np.ogrid[-30:30, -40:40]) < 20
    Image.fromarray(mask * np.uint8(255)).save(tmp_path / "m.jpg", quality=80)
    Image.fromarray(mask * np.uint8(255)).resize((160, 120), Image.Resampling.LANCZOS).save(tmp_path / "m.png")
    assert_array_equal(images.load_mask(tmp_path / "m.jpg", (80, 60)), mask)
    assert images.load_mask(tmp_path / "m.png", (160, 120)).mean() == pytest.approx(mask.mean(), rel=0.02)


def test_a_colourised_depth_picture_is_refused(tmp_path):
    Image.fromarray(GREY).convert("RGB").save(tmp_path / "d.png")
    with pytest.raises(InputError, match="colour picture"):
        depth_under(MASK, tmp_path / "d.png", 0.001)
