"""RLDS episodes in either of Bridge's layouts, described and decoded by TFDS, without TensorFlow."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from dreamtraj_jax.data.errors import InputError, about, reading
from dreamtraj_jax.data.records import array_records
from dreamtraj_jax.data.robots import tfrecord
from dreamtraj_jax.data.robots.episode import Corpus, Entry, Episode, hand_poses, unit_range
from dreamtraj_jax.data.values import plain_text

MOST_FRAMES = 56  # This&That's limit.
_INFO, _STATE, _FILE = "dataset_info.json", "observation/state", "episode_metadata/file_path"


class _Layout(NamedTuple):
    camera: str
    opening: str  # Its last value is 1 for open and 0 for shut.
    instruction: str


_BERKELEY = _Layout("image_0", "action", "language_instruction")
_OPEN_X = _Layout("image", "action/open_gripper", "observation/natural_language_instruction")


def _array_record(path: Path, index: int) -> bytes:
    return bytes(array_records(path).read([index])[0])


_READERS = {"tfrecord": tfrecord.read_record, "array_record": _array_record}


def _leaves(feature: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(feature, tfds.features.FeaturesDict):
        return {prefix[:-1]: feature}
    return {key: leaf for name in feature.keys() for key, leaf in _leaves(feature[name], f"{prefix}{name}/").items()}  # noqa: SIM118


def _text(value: Any) -> str:
    value = np.asarray(value).item()
    return plain_text(value.decode() if isinstance(value, bytes) else value)


class _Decoder:
    """Decodes only the features that are needed: Bridge has four cameras, and an embedding at each step."""

    def __init__(self, features: Any, camera: str | None) -> None:
        if not isinstance(steps := _leaves(features).get("steps"), tfds.features.Dataset):
            raise InputError("it has no dataset of steps, so it is not RLDS")
        self._leaves = _leaves(steps.feature)
        self._layout = _OPEN_X if _OPEN_X.opening in self._leaves else _BERKELEY
        self.camera = camera or self._layout.camera
        self._image = f"observation/{self.camera}"
        for name in (_STATE, self._layout.opening, self._layout.instruction, self._image):
            if name not in self._leaves:
                raise InputError(f"steps/{name} is missing; the steps have {', '.join(sorted(self._leaves))}")
        if not isinstance(image := self._leaves[self._image], tfds.features.Image) or image.shape[-1] != 3:
            raise InputError(f"steps/{self._image} is no RGB image")
        if self._layout is _BERKELEY and (shape := tuple(self._leaves["action"].shape)) != (7,):
            raise InputError(f"steps/action has the shape {shape}, not Bridge's (7,)")
        file = _leaves(features).get(_FILE)
        self._origin = None if file is None else tfds.features.FeaturesDict({_FILE: file})

    def _columns(self, record: bytes, names: Sequence[str]) -> list[tuple[Any, ...]]:
        wanted = tfds.features.FeaturesDict({"steps": tfds.features.Dataset({n: self._leaves[n] for n in names})})
        steps = wanted.deserialize_example_np(record)["steps"]
        if not len(steps):
            raise InputError("it has no steps")
        return list(zip(*([step[name] for name in names] for step in steps), strict=True))

    def _frames(self, record: bytes, place: str) -> np.ndarray:
        with reading(f"{place}: steps/{self._image}", "images"):
            return np.stack(self._columns(record, [self._image])[0])

    def episode(self, name: str, read: Callable[[Path, int], bytes], path: Path, index: int) -> Episode:
        with reading(path, "RLDS episodes"):
            record = read(path, index)
        with reading(place := f"{path}, record {index}", "an RLDS episode"), about(place):
            states, opening, texts = self._columns(record, [_STATE, self._layout.opening, self._layout.instruction])
            with about(f"steps/{_STATE}"):
                poses = hand_poses(np.array(states, float))
            with about(f"steps/{self._layout.opening}"):
                shut = unit_range(np.array(opening, float).reshape(len(states), -1)[:, -1]) < 0.5
            instruction = next(filter(str.strip, map(_text, texts)), "")
            notes = {"episode_file": _text(self._origin.deserialize_example_np(record)[_FILE])} if self._origin else {}
        shut[0] = shut[:2][-1]  # Bridge's first action is all zeros, which is padding and not a shut gripper.
        return Episode(name, instruction, poses, shut, functools.partial(self._frames, record, place), notes)


def open_corpus(root: Path, camera: str | None) -> Corpus:
    """Episodes are named by their split, and their number in the order of its files."""
    if not (root / _INFO).is_file():
        inner = next(itertools.chain(root.glob(f"*/{_INFO}"), root.glob(f"*/*/{_INFO}")), None)
        raise InputError(f"{root} has no {_INFO}" + (f"; try --root={inner.parent}" if inner else ""))
    with reading(root, "a TFDS dataset"), about(root):
        info = tfds.builder_from_directory(root).info
        decoder = _Decoder(info.features, camera)
        # The oldest datasets name no format.
        if (stored := info.file_format.value if info.file_format else "tfrecord") not in _READERS:
            raise InputError(f"it is stored as {stored}, not as {' or '.join(_READERS)}")
        shards = {
            name: list(zip(split.filenames, split.shard_lengths, strict=True)) for name, split in info.splits.items()
        }
    if not (total := sum(length for files in shards.values() for _, length in files)):
        raise InputError(f"{root / _INFO} lists no episodes")

    def entries() -> Iterator[Entry]:
        for split, files in shards.items():
            places = ((root / file, index) for file, length in files for index in range(length))
            for number, place in enumerate(places):
                name = f"{split}/{number}"
                yield name, functools.partial(decoder.episode, name, _READERS[stored], *place)

    return Corpus(info.name, decoder.camera, total, entries())
