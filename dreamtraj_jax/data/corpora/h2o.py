"""subjectN/SCENE/TAKE/cam4/ with obj_pose_rt/N.txt, cam_pose/N.txt, cam_intrinsics.txt and rgb/N.png, and
action_labels/action_*.txt above."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from dreamtraj_jax.data import number_files, tables
from dreamtraj_jax.data.images import IMAGE_SUFFIXES, resized_intrinsics
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Frames, Recording, Thing, Track
from dreamtraj_jax.data.poses import inverse, transform

GIVEN = ()
_OBJECTS = "book espresso lotion spray milk cocoa chips cappuccino".split()  # Classes 1 to 8.
_OBJECTS_OF_VERB = {
    "grab": _OBJECTS,
    "place": _OBJECTS,
    "open": ["lotion", "milk", "chips"],
    "close": ["lotion", "milk", "chips"],
    "pour": ["milk"],
    "take out": ["espresso", "cocoa", "chips", "cappuccino"],
    "put in": ["espresso", "cocoa", "cappuccino"],
    "apply": ["lotion", "spray"],
    "read": ["book", "espresso"],
    "spray": ["spray"],
    "squeeze": ["lotion"],
}
_ACTIONS = dict(enumerate(((verb, noun) for verb, nouns in _OBJECTS_OF_VERB.items() for noun in nouns), 1))


def find(root: Path) -> list[Path]:
    """The head camera of each take."""
    return [root] if root.name.lower() == "cam4" else list(sources.walk(root, "cam4".__eq__))


def _each_frame(folder: Path, count: int, meaning: str) -> dict[int, np.ndarray]:
    files = sources.unbroken(folder, [".txt"])
    return {frame: number_files.read_numbers(file, count, meaning) for frame, file in files.items()}


def _spans(path: Path) -> list[tuple[int, int, int]] | None:
    """Each action's label and its first and last frame number, from the split files or else from each frame's."""
    spans = []
    if lists := sources.above(path, "action_labels", "label_split"):
        for file in sorted(lists.glob("action_*.txt")):
            header, *lines = (line.split() for line in tables.read_text(file).splitlines() if line.strip())
            for row in (dict(zip(header, line, strict=True)) for line in lines if "action_label" in header):
                if Path(row["path"]).parts == path.parts[-4:-1]:
                    spans.append((int(row["action_label"]), int(row["start_act"]), int(row["end_act"])))
    if not spans and (path / "action_label").is_dir():
        labels = _each_frame(path / "action_label", 1, "an action's label")
        runs = ((label, list(run)) for label, run in itertools.groupby(labels, lambda n: int(labels[n][0])))
        spans = [(label, numbers[0], numbers[-1]) for label, numbers in runs if label]
    return spans or None


def _frames(path: Path, numbers: list[int], poses: Path) -> Frames | None:
    if not (folder := next((path / name for name in ("rgb", "rgb256") if (path / name).is_dir()), None)):
        return None
    files = sources.unbroken(folder, IMAGE_SUFFIXES)
    sources.require_same(poses, numbers, folder, files)

    def depth(index: int) -> np.ndarray | None:
        return sources.stored_depth(path / "depth" / f"{numbers[index]:06d}.png", 0.001)

    return sources.image_frames(folder, list(files.values()), depth if folder.name == "rgb" else None)


def read(path: Path, root: Path) -> Recording:
    folder = path / "obj_pose_RT" if (path / "obj_pose_RT").is_dir() else path / "obj_pose_rt"
    rows, cameras = _each_frame(folder, 17, "a class and a pose"), _each_frame(path / "cam_pose", 16, "a pose")
    sources.require_same(folder, rows, path / "cam_pose", cameras)
    numbers, values, spans = list(rows), np.array(list(rows.values())), _spans(path)
    things = []
    for label in np.unique(values[values[:, 0] > 0, 0]).astype(int):
        noun, present = _OBJECTS[label - 1], values[:, 0] == label
        poses = np.where(present[:, None, None], values[:, 1:].reshape(-1, 4, 4), np.nan)
        actions = [
            Action("{} the {}".format(*_ACTIONS[action]), _ACTIONS[action][0], first - numbers[0], last - numbers[0])
            for action, first, last in spans or ()
            if _ACTIONS[action][1] == noun
        ]
        centre, box = None, path / "obj_pose" / f"{numbers[present.argmax()]:06d}.txt"
        if box.exists():  # The first of its 21 points is the centre.
            points = number_files.read_numbers(box, 64, "a class and 21 points")[1:].reshape(-1, 3)
            centre = transform(inverse(poses[present.argmax()]), points)[0]
        things.append(Thing(noun, Track(folder, poses), noun, actions if spans else None, centre))
    frames = _frames(path, numbers, folder)
    lens = number_files.read_numbers(path / "cam_intrinsics.txt", 6, "fx, fy, cx, cy, width and height")
    return Recording(
        "-".join(path.parts[-4:-1]),
        things,
        frames=frames,
        camera=Track(path / "cam_pose", np.reshape(list(cameras.values()), (-1, 4, 4))),
        in_camera=True,
        intrinsics=resized_intrinsics(lens[:4], lens[4:], frames.size if frames else lens[4:]),
    )
