"""The page on which one loads an image, clicks the object and types an instruction."""

from __future__ import annotations

import dataclasses
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from scipy import ndimage

from dreamtraj.photo import Photo
from dreamtraj.viewer.stage import PREDICTED, SAMPLES, Stage
from dreamtraj_jax.data.errors import InputError, NotFound, about
from dreamtraj_jax.data.values import number

if TYPE_CHECKING:
    from dreamtraj.predictor import Predictor

_THIS, _THERE = "this: the object", "there: where it goes"
_HELP = "Click the object, or leave it to be found from the instruction. Drag to look around."


def _outlined(image: Image.Image, mask: np.ndarray) -> Image.Image:
    pixels, width = np.array(image), max(image.size) // 400 + 1
    pixels[mask & ~ndimage.minimum_filter(mask, 2 * width + 1)] = 255
    return Image.fromarray(pixels)


class Predicting:
    def __init__(self, predictor: Predictor, photo: Photo, instruction: str) -> None:
        self._predictor, self._photo, self._first_instruction = predictor, photo, instruction

    def build(self, stage: Stage) -> None:
        self._stage, gui = stage, stage.server.gui
        upload = gui.add_upload_button("Load an image", mime_type="image/*")
        self._instruction = gui.add_text("Instruction", self._first_instruction, multiline=True)
        self._distance: Any = gui.add_text(
            "Depth (m)", "", hint="The object's distance. Leave it empty to use a map or an estimate."
        )
        self._intrinsics: Any = gui.add_text(
            "fx,fy,cx,cy", "", hint="Leave it empty to use those given at the start, or EXIF."
        )
        self._clicking: Any = gui.add_dropdown(
            "A click marks",
            (_THIS, _THERE),
            hint="Marking both makes a gesture.",
            visible=self._predictor.takes_gesture,
        )
        gui.add_button("Predict").on_click(stage.handler(self._predict))
        gui.add_button("Forget the clicks").on_click(stage.handler(self._forget))
        self._candidates = gui.add_image(np.zeros((1, 1, 3), np.uint8), label="Candidates", visible=False)
        stage.add_status()
        upload.on_upload(stage.handler(lambda _: self._load(upload.value.content)))
        stage.server.scene.on_click()(stage.handler(self._click))
        self._show(_HELP)

    def _show(self, *lines: str) -> None:
        photo = self._photo
        depth = photo.depth if isinstance(photo.depth, np.ndarray) else None
        self._stage.show_photo(
            photo.image, photo.camera[1], depth, 1.0 if depth is None else float(np.nanmedian(depth))
        )
        self._candidates.visible = False
        self._stage.say(*lines)

    def _load(self, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "upload")).write_bytes(content)
            try:
                self._photo = Photo.read(path, "move it")
            except InputError as error:
                raise InputError(str(error).replace(str(path), "the file")) from None
        self._distance.value = self._intrinsics.value = ""
        self._clicking.value = _THIS
        self._show("Loaded an image of {}x{}.".format(*self._photo.image.size), _HELP)

    def _forget(self, _: object) -> None:
        self._photo = dataclasses.replace(self._photo, this=None, there=None, mask=None, box=None, object=None)
        self._clicking.value = _THIS
        self._show(_HELP)

    def _choose(self, pixel: tuple[int, int]) -> None:
        if self._clicking.value == _THERE:
            self._photo = dataclasses.replace(self._photo, there=pixel)
            self._stage.say("The object is to end at pixel {},{}.".format(*pixel))
        else:
            self._photo = dataclasses.replace(self._photo, this=pixel, mask=None, box=None, object=None)
            self._stage.say("The object is at pixel {},{}.".format(*pixel))

    def _click(self, event: Any) -> None:
        direction = np.array(event.ray_direction)
        if pixel := self._stage.pixel_under(np.array(event.ray_origin), direction / np.linalg.norm(direction)):
            self._choose(pixel)

    def _predict(self, _: object) -> None:
        fields = {"depth": self._distance.value.strip(), "intrinsics": self._intrinsics.value.strip()}
        hints: Any = {name: text for name, text in fields.items() if text}
        if "depth" in hints:  # Only a number: the page must not open this machine's files.
            with about("depth"):
                hints["depth"] = number(hints["depth"], positive=True)
        typed = Photo.read(self._photo.image, self._instruction.value, **hints)
        photo = dataclasses.replace(self._photo, **{name: getattr(typed, name) for name in ("instruction", *hints)})
        self._stage.say("Predicting…")
        self._candidates.visible = False
        try:
            found = self._predictor.follow(self._predictor.look(photo))
        except NotFound as error:
            self._candidates.image, self._candidates.visible = np.asarray(error.picture), True
            raise InputError(f"{error}. Click the object") from None
        depth = found.depth if found.metric else None
        self._stage.show_photo(_outlined(found.image, found.mask), found.intrinsics, depth, found.poses[0, 2, 3])
        self._stage.show_paths("samples", found.samples, SAMPLES, bold=False)
        self._stage.show_paths("best estimate", found.poses[None], PREDICTED)
        self._stage.say(found.instruction, *found.summary())
