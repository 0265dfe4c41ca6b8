import csv
import importlib.util

import numpy as np
import pytest
from helpers import read_json, read_rows, refusal, succeed, write_rows
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter

from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.footage import Film
from dreamtraj_jax.data.videos import describe_video, write_video
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.render import Renderer
from dreamtraj_jax.tabletop.trials import trial
from dreamtraj_jax.tabletop.world import World
from feature_export.cascade.masks import follow_by_colour
from feature_export.plans.likeness import Perceptual, pixel_scores
from feature_export.plans.outcome import outcome


def test_psnr_and_ssim_match_their_definitions():
    rng = np.random.default_rng(0)
    true = rng.integers(40, 200, (4, 24, 32, 3)).astype(np.uint8)
    plan = (true + rng.normal(0, 1, true.shape) * np.array([0, 3, 6, 9])[:, None, None, None]).astype(np.uint8)
    a, b = plan[1:] / 255, true[1:] / 255

    def mean(x):
        return gaussian_filter(x, 1.5, radius=5, axes=(1, 2))[:, 5:-5, 5:-5]

    brightness = (2 * mean(a) * mean(b) + 1e-4) / (mean(a) ** 2 + mean(b) ** 2 + 1e-4)
    spread = mean(a * a + b * b) - mean(a) ** 2 - mean(b) ** 2
    ssim = brightness * (2 * (mean(a * b) - mean(a) * mean(b)) + 9e-4) / (spread + 9e-4)
    psnr = -10 * np.log10(np.square(a - b).mean((1, 2, 3)))
    assert pixel_scores(plan, true) == pytest.approx({"psnr": psnr.mean(), "ssim": ssim.mean()}, abs=1e-4)


@pytest.mark.skipif(not importlib.util.find_spec("cdfvd"), reason="the extra `perceptual` is not installed")
def test_perceptual_distances_grow_with_the_damage():
    videos = [trial(Stream.CLIPS, "regular", 0, index).film(16).rgb for index in range(2)]
    same, damaged = Perceptual(), Perceptual()
    for video in videos:
        same.add(video, video)
        damaged.add(255 - video, video)
    near, far = same.scores(), damaged.scores()
    assert near.keys() == {"lpips", "fid", "fvd"}
    assert all(abs(near[name]) < 0.01 * far[name] for name in near)


@pytest.mark.parametrize("index", range(3))
def test_only_the_right_twin_at_the_right_place_succeeds(index):
    episode = trial(Stream.CLIPS, "identical", 0, index)
    mover, poses, true = episode.task.mover, episode.task.poses[::4], episode.film(4)

    def judged(plan):
        return outcome(plan, true.rgb, true.block[0] == mover, follow_by_colour)

    def film(block, track):
        return Renderer(World(episode.scene)).film(block, track).rgb

    def shifted(metres):
        track = poses.copy()
        track[:, 0, 3] += np.linspace(0, metres, len(track))
        return film(mover, track)

    twin = poses.copy()
    twin[:, :3, 3] += np.linspace(episode.scene.blocks[mover ^ 1].pose[:3, 3] - poses[0, :3, 3], 0, len(twin))
    vanished = true.rgb.copy()
    vanished[-1][true.block[-1] == mover ^ 1] = np.median(true.rgb[0, 64], 0)
    assert judged(true.rgb)["success"] and judged(shifted(0.015))["success"]
    assert not judged(shifted(0.07))["reached"]
    assert not judged(film(mover ^ 1, twin))["success"]
    assert not judged(true.rgb[[0] * 13])["reached"]
    copied = np.where((true.block[0] == mover)[..., None], true.rgb[0], true.rgb)
    assert not judged(copied)["reached"]
    assert judged(vanished) == {"reached": True, "others_stay": False, "success": False}


def test_a_true_video_is_taken_evenly_between_its_first_and_last_frame(tmp_path):
    write_video(tmp_path / "v.mp4", [np.full((8, 8, 3), i, np.uint8) for i in range(12)], 5, lossless=True)
    (clip,) = load_clips(write_rows(tmp_path, [{"id": "a", "video": "v.mp4", "video_start": 2, "video_end": 9}]))
    assert_array_equal([frame[0, 0, 0] for frame in Film(clip).evenly(10)], np.linspace(2, 9, 10).round())


def test_a_plan_as_gif_and_mp4(pointed, tmp_path):
    Image.open(read_rows(pointed)[0]["image"]).resize((200, 100)).save(tmp_path / "wide.png")
    argv = "plan", f"--image={tmp_path / 'wide.png'}", "--instruction=put this there", "--config.cascade.steps=2"
    succeed(*argv, "--this=50,50", "--there=150,60", f"--out={tmp_path / 'plan.GIF'}")
    succeed(*argv, f"--out={tmp_path / 'plan.mp4'}")
    assert Image.open(tmp_path / "plan.GIF").n_frames >= 13
    times, size = describe_video(tmp_path / "plan.mp4")
    assert (len(times), times[-1], size) == (49, 3, (256, 128))
    pointing = "--this=50,50", "--there=150,60", "--config=pocket", f"--out={tmp_path / 'other.mp4'}"
    assert "has no gesture branch" in refusal(*argv, *pointing)


def test_plans_are_scored_and_resumed_and_a_bad_clip_fails_alone(pointed, tmp_path):
    rows, out = read_rows(pointed)[:4], tmp_path / "out"
    argv = "plan", "--config=gestures:pocket", f"--clips={tmp_path}", f"--out={out}"
    write_rows(tmp_path, [*rows[:3], rows[3] | {"video": rows[3]["poses"]}])
    assert f"1 of 4 clips failed:\n  clip '{rows[3]['id']}': video" in refusal(*argv)
    made = {path: path.stat().st_mtime_ns for path in (out / "plans").iterdir()}
    write_rows(tmp_path, rows)
    assert "give away the endpoint" in succeed(*argv)
    assert made == {path: path.stat().st_mtime_ns for path in (out / "plans").iterdir()}
    metrics, listed = read_json(out / "metrics.json"), list(csv.DictReader((out / "scores.csv").open()))
    assert metrics["psnr"] == pytest.approx(np.mean([float(row["psnr"]) for row in listed]))
    assert metrics["clips"] == 4 and metrics["psnr"] > 20 and metrics["success"] >= 0.75
