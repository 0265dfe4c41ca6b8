import itertools
import re

import av
import numpy as np
import pytest
from helpers import contents, read_rows, refusal, succeed
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.tabletop.episodes import Stream, episodes
from dreamtraj_jax.tabletop.render import Renderer
from dreamtraj_jax.tabletop.scene import COLOURS, HALF_SIZE
from dreamtraj_jax.tabletop.tasks import RELATIONS
from dreamtraj_jax.tabletop.world import World


@pytest.fixture(scope="module")
def many():
    return list(itertools.islice(episodes(Stream.CLIPS, 0), 400))


def test_the_mix_of_clips(many):
    poses = np.array([episode.poses for episode in many])
    turns = Rotation.from_matrix(poses[:, -1, :3, :3] @ poses[:, 0, :3, :3].swapaxes(1, 2)).magnitude()
    assert np.mean(turns >= np.radians(20)) >= 0.7
    assert np.std(np.degrees(turns[["line" in episode.task.instruction for episode in many]])) > 10
    assert np.median(np.ptp(poses[..., 2, 3], axis=1)) > 0.05
    text = " ".join(episode.task.instruction for episode in many)
    assert all(word in text for word in (*COLOURS, *RELATIONS, "cube", "cylinder", "lift", "turn", "tip"))
    assert 200 < len({episode.group for episode in many}) == len({episode.scene.camera.focal for episode in many}) < 400


def test_each_motion_does_what_its_instruction_says(many):
    directions = {"in front of": (0, -1), "behind": (0, 1), "left of": (-1, 0), "right of": (1, 0)}
    for episode in many:
        text, blocks, end = episode.task.instruction, episode.scene.blocks, episode.task.poses[-1]
        named = [next(b for b in blocks if b.colour == c) for c in re.findall("|".join(COLOURS), text)]
        assert named[0] is blocks[episode.task.mover]
        assert_allclose(episode.task.poses[0], named[0].pose, atol=1e-12)
        for relation, direction in directions.items():
            if relation in text:
                offset = end[:2, 3] - named[1].xy
                assert offset @ direction > 0.99 * np.linalg.norm(offset)
                # The words also hold from where the camera stands.
                seen = np.diff(episode.scene.camera.project(np.array([[*named[1].xy, 0], [*end[:2, 3], 0]])), axis=0)
                assert seen[0] @ (direction[0], -direction[1]) > 0
        if "on top of" in text:
            assert np.linalg.norm(end[:2, 3] - named[1].xy) < 0.01 < end[2, 3] - 2 * named[1].half_size[2]
        if "line" in text:
            assert_allclose(end[:3, :3], named[-1].pose[:3, :3], atol=1e-9)
        if "straighten" in text:
            assert_allclose(end[:3, :3], np.eye(3), atol=1e-9)


def test_a_block_cannot_pass_through_another(many):
    scene = many[0].scene
    assert World(scene).is_clear(0, scene.blocks[0].pose[None])
    assert not World(scene).is_clear(0, scene.blocks[1].pose[None])


def test_filming_a_window_equals_rendering_everything(many):
    for episode in many[:6]:
        world, frames = World(episode.scene), episode.film(every=12)
        for index, pose in enumerate(episode.task.poses[::12]):
            world.move(episode.task.mover, pose)
            for filmed, whole in zip(frames, Renderer(world).view(), strict=True):
                assert_array_equal(filmed[index], whole)


def test_saved_masks_depths_intrinsics_and_poses_agree(clips):
    for row in read_rows(clips):
        y, x = np.nonzero(Image.open(row["mask"]))
        z, pose = np.load(row["depth"])[y, x], np.load(row["poses"])[0]
        points = np.column_stack([(x - row["cx"]) / row["fx"] * z, (y - row["cy"]) / row["fy"] * z, z])
        shape = row["object"].split()[1]
        local = np.abs((points - pose[:3, 3]) @ pose[:3, :3]) / HALF_SIZE[shape]
        on_surface = local.max(1) if shape == "cube" else np.maximum(np.hypot(*local.T[:2]), local[:, 2])
        assert len(x) > 100
        assert_allclose(on_surface, 1, atol=1e-4)


def test_the_video_is_lossless(clips):
    with av.open(read_rows(clips)[0]["video"]) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert_array_equal(frames, next(episodes(Stream.CLIPS, 3)).film().rgb)


def test_no_seed_gives_the_backbones_scenes():
    def cameras(stream, seeds):
        return {e.scene.camera.focal for seed in seeds for e in itertools.islice(episodes(stream, seed), 20)}

    assert not cameras(Stream.BACKBONE, [0]) & (cameras(Stream.CLIPS, range(4)) | cameras(Stream.TUNING, [0]))


def test_simulate_repeats_resumes_and_overwrites_nothing(tmp_path):
    succeed("simulate", "--count=3", f"--out={tmp_path}")
    before = contents(tmp_path)
    next((tmp_path / "video").iterdir()).unlink()
    succeed("simulate", "--count=3", f"--out={tmp_path}")
    assert "seed was 0 and is now 1" in refusal("simulate", "--count=3", "--seed=1", f"--out={tmp_path}")
    assert contents(tmp_path) == before
    (tmp_path / "dreamtraj.json").unlink()
    assert "already holds clips.jsonl" in refusal("simulate", f"--out={tmp_path}")
