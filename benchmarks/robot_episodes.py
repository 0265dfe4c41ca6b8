"""Simulated pick-and-place episodes with their truth, written as RLDS datasets in Bridge's layouts."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image
from scipy.spatial.transform import Rotation
from tensorboard.summary.writer.record_writer import RecordWriter

from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.policy.interface import Observation
from dreamtraj_jax.policy.waypoints import Following, pick_and_place, raised
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.render import Renderer
from dreamtraj_jax.tabletop.scene import Camera
from dreamtraj_jax.tabletop.trials import CARRIED_AT, Attempt, expert, trial, true_grasps

SIZE = 128
TOOL_OFFSET = np.array([0.02, 0.0, -0.15])  # The states are of a flange, as DROID's are, and not of the fingertips.


class Recorded(NamedTuple):
    instruction: str
    frames: np.ndarray  # (T, H, W, 3)
    states: np.ndarray  # (T, 7)
    opening: np.ndarray  # The command: 1 for open and 0 for shut, (T,).
    camera: Camera
    mask: np.ndarray  # Of the moved block in the first frame.
    truth: np.ndarray  # The pixels of its centre at the start and once it has settled, (2, 2).


def record(split: str, seed: int, index: int, drop: float = 0.0) -> Recorded:
    """The expert at work; or one that lets the block go `drop` metres above its goal."""
    episode = trial(Stream.TUNING, split, seed, index)
    attempt, policy, mover = Attempt(episode), expert(episode), episode.task.mover
    if drop:
        grasp, goal = true_grasps(episode)
        release = raised(goal, drop)
        policy = Following(pick_and_place(grasp, [raised(grasp, CARRIED_AT), release], release))
    mask, seen, grips = Renderer(attempt.robot).view().block == mover, list[Observation](), list[float]()

    def watched(now: Observation) -> np.ndarray:
        actions = policy(now)
        seen.append(now)
        grips.append(actions[0, 6] if len(actions) else 0.0)
        return actions

    end = attempt.run(watched, SIZE).final_poses[mover]
    flanges = np.array([now.pose for now in seen]) @ rigid(np.eye(3), -TOOL_OFFSET)
    angles = Rotation.from_matrix(flanges[:, :3, :3]).as_euler("xyz")
    states = np.column_stack([flanges[:, :3, 3], angles, [1 - now.grip for now in seen]])
    camera, frames = episode.scene.camera, np.array([now.image for now in seen])
    truth = camera.project(np.array([episode.task.poses[0, :3, 3], end[:3, 3]]))
    return Recorded(episode.task.instruction, frames, states, 1 - np.array(grips), camera, mask, truth)


def _features(open_x: bool) -> Any:
    def vector(length: int) -> Any:
        return tfds.features.Tensor(shape=(length,), dtype=np.float32)

    image = tfds.features.Image(shape=(SIZE, SIZE, 3), encoding_format="png")
    if open_x:
        text = tfds.features.Tensor(shape=(), dtype=np.str_)
        observation = {"image": image, "state": vector(7), "natural_language_instruction": text}
        action = {"open_gripper": tfds.features.Tensor(shape=(), dtype=np.bool_), "world_vector": vector(3)}
        return tfds.features.FeaturesDict(
            {"steps": tfds.features.Dataset({"observation": observation, "action": action})}
        )
    step = {"observation": {"image_0": image, "state": vector(7)}, "action": vector(7)}
    steps = tfds.features.Dataset({**step, "language_instruction": tfds.features.Text()})
    return tfds.features.FeaturesDict({"steps": steps, "episode_metadata": {"file_path": tfds.features.Text()}})


def _png(frame: np.ndarray) -> bytes:
    """TFDS would need TensorFlow to encode an array."""
    Image.fromarray(frame).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _example(episode: Recorded, number: int, open_x: bool) -> dict[str, Any]:
    actions = np.column_stack([np.diff(episode.states[:, :6], axis=0, append=episode.states[-1:, :6]), episode.opening])
    actions[0] = 0  # As in Bridge.
    rows = zip(map(_png, episode.frames), episode.states.astype("f"), actions.astype("f"), strict=True)
    if open_x:
        steps: list[dict[str, Any]] = [
            {
                "observation": {"image": image, "state": state, "natural_language_instruction": episode.instruction},
                "action": {"open_gripper": bool(action[6]), "world_vector": action[:3]},
            }
            for image, state, action in rows
        ]
        return {"steps": steps}
    steps = [
        {
            "observation": {"image_0": image, "state": state},
            "action": action,
            "language_instruction": episode.instruction,
        }
        for image, state, action in rows
    ]
    return {"steps": steps, "episode_metadata": {"file_path": f"raw/traj{number}"}}


def write_rlds(folder: Path, episodes: Sequence[Recorded], open_x: bool = False, stored: str = "tfrecord") -> None:
    """The split `train`, in two files."""
    folder.mkdir(parents=True)
    features, shards = _features(open_x), np.array_split(np.arange(len(episodes)), min(2, len(episodes)))
    for shard, numbers in enumerate(shards):
        path = folder / f"bridge-train.{stored}-{shard:05d}-of-{len(shards):05d}"
        writer = RecordWriter(path.open("wb")) if stored == "tfrecord" else ArrayRecordWriter(str(path), "group_size:1")
        for number in numbers:
            writer.write(features.serialize_example(_example(episodes[number], number, open_x)))
        writer.close()
    identity = tfds.core.DatasetIdentity("bridge", tfds.core.Version("1.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format(stored)
    template = tfds.core.ShardedFileTemplate(
        data_dir=str(folder), dataset_name="bridge", split="train", filetype_suffix=stored
    )
    info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo("train", list(map(len, shards)), 0, template)]))
    info.write_to_directory(folder)


def write_calibration(path: Path, episodes: Sequence[Recorded]) -> None:
    cameras = {
        f"train/{number}": {"intrinsics": e.camera.intrinsics.tolist(), "camera_to_robot": e.camera.pose.tolist()}
        for number, e in enumerate(episodes)
    }
    path.write_text(json.dumps({"size": [SIZE, SIZE], "tool_offset": TOOL_OFFSET.tolist(), "episodes": cameras}))
