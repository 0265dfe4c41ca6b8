"""How often words, or a click, find the right object, in DROID's first frames and on the tabletop. About 7 minutes.

A box is right if it and the true one overlap by half their union. GROUNDING_DETECTOR names another detector.
"""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from common import simulated, work_folder
from PIL import Image

from dreamtraj_configs import get_config
from dreamtraj_jax.data import images
from dreamtraj_jax.data.errors import NotFound
from dreamtraj_jax.data.phrases import object_phrase
from feature_export.grounding import Grounder

DROID = Path(os.environ.get("DROID", "../shared/data/droid"))
# Episode, camera, a name (or none, for the episode's own instruction), and a model-labelled box.
LABELS = [
    ("train/1", 0, "", (211, 62, 233, 84)),
    ("train/1", 1, "", (233, 38, 249, 52)),
    ("train/2", 0, "", (0, 72, 252, 192)),
    ("train/2", 1, "", (0, 57, 287, 192)),
    ("train/3", 0, "", (180, 138, 193, 163)),
    ("train/3", 1, "", (261, 95, 277, 118)),
    ("val/199", 0, "", (120, 89, 170, 110)),
    ("val/199", 1, "", (198, 101, 241, 135)),
    ("val/199", 2, "", (98, 91, 162, 145)),
    ("val/899", 0, "", (134, 87, 143, 95)),
    ("val/899", 1, "", (119, 175, 148, 192)),
    ("val/899", 2, "", (240, 140, 264, 167)),
    ("train/1", 0, "green bowl", (171, 69, 203, 97)),
    ("train/1", 0, "banana", (206, 121, 242, 147)),
    ("train/1", 1, "green bowl", (211, 61, 240, 84)),
    ("train/2", 0, "hanger", (127, 128, 199, 182)),
    ("train/3", 0, "orange plastic bag", (131, 82, 169, 129)),
    ("train/3", 1, "orange plastic bag", (188, 93, 242, 137)),
    ("val/18599", 0, "green plate", (177, 114, 218, 152)),
    ("val/18599", 0, "pink bowl", (211, 154, 258, 192)),
    ("val/18599", 1, "blue plate", (200, 136, 242, 171)),
    ("val/18599", 1, "pink bowl", (93, 109, 117, 132)),
    ("val/199", 1, "lid", (147, 112, 169, 128)),
    ("val/199", 1, "pot", (170, 122, 200, 153)),
    ("val/899", 0, "red bowl", (173, 93, 200, 110)),
    ("val/899", 0, "kettle", (244, 126, 292, 176)),
    ("val/899", 1, "red bowl", (139, 89, 168, 111)),
]
ABSENT = ("hammer", "teddy bear", "red apple", "shoe")

Case = tuple[str, Image.Image, str, tuple[int, ...] | None]  # Its set, the image, the words and the true box.


def first_frame(folder: Path, episode: str, camera: int) -> Image.Image:
    with av.open(folder / "videos" / episode / f"{camera}.mp4") as video:
        return next(video.decode(video=0)).to_image()


def real_cases(folder: Path) -> Iterator[Case]:
    for episode, camera, name, box in LABELS:
        instruction = json.loads((folder / "annotation" / f"{episode}.json").read_bytes())["texts"][0]
        kind = "real, named" if name else "real, own instruction"
        yield kind, first_frame(folder, episode, camera), name or object_phrase(instruction), box
    for episode in ("train/2", "train/3", "val/18599"):
        yield from (("real, absent", first_frame(folder, episode, 0), name, None) for name in ABSENT)


def tabletop_cases(work: Path) -> Iterator[Case]:
    for clip in simulated(work, 100, seed=22):
        assert clip.image and clip.mask
        image = images.load_image(clip.image)
        box = Image.fromarray(images.load_mask(clip.mask, image.size)).getbbox()
        yield "tabletop", image, object_phrase(clip.instruction), box


def judged(box: tuple[float, ...] | None, true: tuple[int, ...] | None, size: tuple[int, int]) -> str:
    if box is None or true is None:
        return "wrong"
    found, wanted = images.box_mask(box, size), images.box_mask(true, size)
    return "right" if np.sum(found & wanted) >= 0.5 * np.sum(found | wanted) else "wrong"


def clicked(grounder: Grounder, image: Image.Image, true: tuple[int, ...]) -> str:
    """By the box around the mask, from a click in the middle of the true box."""
    box = Image.fromarray(grounder.from_point(image, tuple(np.reshape(true, (2, 2)).mean(0)))).getbbox()
    return judged(box, true, image.size)


def verdict(grounder: Grounder, image: Image.Image, phrase: str, true: tuple[int, ...] | None) -> str:
    try:
        box = grounder.find(image, phrase)
    except NotFound:
        return "refused"
    return judged(box, true, image.size)


def main() -> None:
    if not DROID.is_dir():
        print(f"{DROID} is absent, so only the tabletop is scored; set DROID to the episodes' folder.")
    settings, counts = get_config("pocket").grounding, collections.defaultdict[str, list[str]](list)
    settings.detector = os.environ.get("GROUNDING_DETECTOR", settings.detector)
    grounder = Grounder(settings)
    with work_folder() as work:
        for kind, image, phrase, true in (*(real_cases(DROID) if DROID.is_dir() else ()), *tabletop_cases(work)):
            counts[kind].append(verdict(grounder, image, phrase, true))
            if true:
                counts[f"{kind.split(',')[0]}, a click"].append(clicked(grounder, image, true))
    print(json.dumps({kind: collections.Counter(found) for kind, found in counts.items()}))


if __name__ == "__main__":
    main()
