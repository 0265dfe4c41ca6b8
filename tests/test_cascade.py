import dataclasses
import shutil

import cv2
import layouts
import numpy as np
import pytest
from helpers import contents, read_json, read_manifest, read_rows, refusal, succeed, write_rows
from layouts import pose, put
from PIL import Image
from scipy_metrics import scipy_errors

from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import angles_between
from feature_export.backbone import Query
from feature_export.cascade.extraction import extract, screen
from feature_export.cascade.futures import Future, Futures, Start
from feature_export.cascade.masks import follow_by_colour
from feature_export.cascade.tracker import Shape, track_object

LENS = np.array([300.0, 300.0, 159.5, 119.5])


def errors(found, true):
    """The mean centimetres and degrees."""
    return 100 * np.linalg.norm(found[:, :3, 3] - true[:, :3, 3], axis=1).mean(), angles_between(found, true).mean()


@pytest.mark.parametrize(("depths", "limits"), [(13, (0.2, 2)), (1, (1, 6))])
def test_the_tracker_against_the_simulator(depths, limits):
    found = []
    for shot in layouts.shots(8):
        frames, masks, depth, lens = shot.rgb[::4], shot.mask[::4], shot.depth[::4][:depths], np.array(shot.lens)
        motions = track_object(Shape(masks[0], depth[0], lens), frames, masks, depth, lens)
        found.append(errors(motions @ shot.expected[0], shot.expected[::4]))
    assert (np.median(found, 0) < limits).all()


def textured(poses, cameras):
    """A patterned disc before a patterned wall. Its outline says nothing of its spin."""
    rng, rays = (
        np.random.default_rng(0),
        np.dstack([*((np.mgrid[:240, :320][::-1].T - LENS[2:]) / 300).T, np.ones((240, 320))]),
    )
    pattern = cv2.resize(rng.integers(40, 255, (100, 100, 3), np.uint8), (800, 800), interpolation=cv2.INTER_CUBIC)

    def plane(seen, size):
        depth = seen[:3, 3] @ seen[:3, 2] / (rays @ seen[:3, 2])
        on_it = ((rays * depth[..., None] - seen[:3, 3]) @ seen[:3, :2]).astype("f")
        return (
            cv2.remap(pattern, on_it * np.float32(400 / size) + 400, None, cv2.INTER_LINEAR),
            depth,
            np.hypot(*on_it.T).T,
        )

    views = []
    for own, view in zip(poses, np.linalg.inv(cameras), strict=True):
        (disc, near, radius), (wall, far, _) = plane(view @ own, 0.6), plane(view @ pose([0.3, 0, 0], [0, 0, 1.2]), 1.5)
        views.append(
            (np.where(radius[..., None] < 0.08, disc, wall), radius < 0.08, np.where(radius < 0.08, near, far))
        )
    frames, masks, depths = map(np.array, zip(*views, strict=True))
    return Start(Query(Image.fromarray(frames[0]), "", masks[0]), (320, 240), masks[0], depths[0], LENS, True), Future(
        frames, masks, depths[:1]
    )


TIMES = np.linspace(0, 1, 25)
SPINNING = np.array([pose([0, 0, 0.7 * t], [0.12 * t - 0.05, 0, 0.6 + 0.05 * t]) for t in TIMES])
PANNING = np.array([pose([0.02 * t, 0.08 * t, 0], [0.05 * t, -0.02 * t, 0]) for t in TIMES])


def test_point_tracks_find_a_spin_and_the_cameras_motion_is_removed():
    start, future = textured(SPINNING, PANNING)
    screen(start, future, found := extract(start, future), 3)
    assert (np.array(errors(found.motions @ SPINNING[0], SPINNING)) < (0.6, 5)).all()
    assert (np.array(errors(found.cameras, PANNING)) < (0.3, 0.2)).all()


@pytest.mark.parametrize(
    ("poses", "spoil", "reason"),
    [
        (SPINNING[:1].repeat(25, 0), lambda f: f, "moves only"),
        (
            SPINNING,
            lambda f: dataclasses.replace(f, masks=f.masks & (TIMES < 0.5)[:, None, None]),
            "lost at tracked frame 12",
        ),
        (SPINNING, lambda f: dataclasses.replace(f, frames=255 - f.frames), "does not begin with the image"),
        (
            SPINNING,
            lambda f: dataclasses.replace(
                f, masks=f.masks | (TIMES > 0.9)[:, None, None] & (np.arange(320) == 30) & f.masks.any(2, keepdims=True)
            ),
            "not rigid",
        ),
        (
            SPINNING,
            lambda f: dataclasses.replace(f, frames=np.concatenate([f.frames[:9], f.frames[9:, ::-1]])),
            "background changes",
        ),
    ],
)
def test_the_screen(poses, spoil, reason):
    start, future = textured(poses, PANNING)
    with pytest.raises(InputError, match=reason):
        screen(start, spoil(future), extract(start, spoil(future)), 3)


def test_masks_by_colour():
    for shot in layouts.shots(3):
        masks = follow_by_colour(shot.rgb[::4], shot.mask[0])
        assert np.median((masks & shot.mask[::4]).sum((1, 2)) / (masks | shot.mask[::4]).sum((1, 2))) > 0.9


def test_masks_by_sam2_and_estimated_depth(clips, tmp_path):
    config = get_config("pocket", {f"cascade.{key}": value for key, value in get_config("paper").cascade.items()})
    shot, clip = next(layouts.shots(1, seed=3)), load_clips(clips)[0]
    futures = Futures(config, tmp_path)
    future = futures.observe(futures.start(clip), shot.rgb[[0, 0, 14]])
    assert (future.masks[1] & shot.mask[14]).sum() > 0.8 * (future.masks[1] | shot.mask[14]).sum()
    assert np.median(future.depths[1][shot.mask[14]]) == pytest.approx(
        np.median(shot.depth[14][shot.mask[14]]), rel=0.3
    )


@pytest.fixture
def few(clips, tmp_path):
    return write_rows(tmp_path, read_rows(clips)[:3])


def test_augment_adds_futures_to_their_sources_group(few, tmp_path):
    argv, sources = ("augment", f"--clips={few}", f"--out={tmp_path}/out"), {clip.id: clip for clip in load_clips(few)}
    succeed(*argv, "--seeds=1")
    first = contents(tmp_path / "out/futures")
    succeed(*argv, "--seeds=2")
    assert first.items() < contents(tmp_path / "out/futures").items()
    made = [clip for clip in load_clips(tmp_path / "out") if clip.generated]
    assert len(made) + len((tmp_path / "out/screened.csv").read_text().splitlines()) - 1 == 6
    assert len(np.unique([clip.poses for clip in made], axis=0)) == len(made) >= 4
    for clip in made:
        source = sources[clip.id.rpartition("-")[0]]
        assert (clip.group, clip.instruction, clip.image.resolve()) == (source.group, source.instruction, source.image)
        assert 0 < errors(clip.poses, source.poses)[0] < 6
    assert "No fault" in succeed("check", f"--clips={tmp_path}/out")
    write_rows(
        tmp_path, [row | {"review": "rejected"} if row["id"] == source.id else row for row in read_manifest(tmp_path)]
    )
    succeed(*argv, "--seeds=2")
    assert not any(clip.id.startswith(source.id) for clip in load_clips(tmp_path / "out"))
    assert "cascade.steps was 10" in refusal(*argv, "--config.cascade.steps=5")


def test_poses_from_an_outside_tracker(few, tmp_path):
    argv = "augment", f"--clips={few}", f"--out={tmp_path}/out", "--seeds=1"
    assert "3 wait for poses" in succeed(*argv, "--tracker=outside")
    succeed(*argv[:2], f"--out={tmp_path}/own", "--seeds=1")
    row = next(row for row in read_manifest(tmp_path / "own") if row.get("generated"))
    folder, poses = tmp_path / "out/futures" / row["id"], np.load(tmp_path / "own" / row["poses"])
    assert np.loadtxt(folder / "cam_K.txt")[0, 0] == pytest.approx(row["fx"])

    def hand_in(track):
        shutil.rmtree(folder / "ob_in_cam", ignore_errors=True)
        for index, one in enumerate(track @ pose([1, 2, 0], [0.02, 0, 0.01])):  # The mesh has its own frame.
            put(folder / f"ob_in_cam/{index:06d}.txt", one)

    hand_in(poses[:12])
    assert "has 12 poses" in refusal(*argv, "--tracker=outside")
    hand_in(layouts.in_mm(poses))
    assert "is the mesh in metres" in succeed(*argv, "--tracker=outside")
    hand_in(poses[:1].repeat(13, 0) @ np.array([pose([0, 0, 0], [0, 0, 0.01 * t]) for t in range(13)]))
    assert "do not fit its mask" in succeed(*argv, "--tracker=outside")
    hand_in(poses)
    assert "1 generated clips" in succeed(*argv, "--tracker=outside")
    np.testing.assert_allclose(load_clips(tmp_path / "out")[-1].poses, poses, atol=1e-6)


def test_the_cascade_predicts_without_seeing_poses(clips, tmp_path):
    rows = read_rows(clips)[:6]
    blind = write_rows(tmp_path, [row | {"poses": None, "video": None} for row in rows])
    succeed("cascade", f"--clips={blind}", f"--out={tmp_path}/out")
    succeed(
        "evaluate",
        f"--clips={write_rows(tmp_path, rows)}",
        f"--predictions={tmp_path}/out/predictions.npz",
        f"--out={tmp_path}",
    )
    metrics = read_json(tmp_path / "metrics.json")
    expected = scipy_errors(
        np.load(tmp_path / "out/predictions.npz")["poses"], np.array([np.load(r["poses"])[::4] for r in rows])
    )
    assert metrics["ade_cm"] == pytest.approx(np.median(expected["ade_cm"]), abs=1e-3)
    assert metrics["ade_cm"] < 0.4 * metrics["baselines"]["static"]["ade_cm"]
