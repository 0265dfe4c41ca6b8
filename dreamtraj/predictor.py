"""A backbone and its Reader in one process: the one place where PyTorch and JAX meet."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from dreamtraj.photo import ASSUMED, Hints, Photo, Pixels
from dreamtraj.trajectory import Spread, Trajectory
from dreamtraj_configs import stored_config
from dreamtraj_jax.data import images
from dreamtraj_jax.data.caveats import pocket_caveat
from dreamtraj_jax.data.errors import InputError, ModelUnavailable
from dreamtraj_jax.data.files import digest
from dreamtraj_jax.data.phrases import object_phrase
from dreamtraj_jax.data.taps import reads_gestures
from dreamtraj_jax.data.weights import LOCATIONS
from dreamtraj_jax.evaluation import spread
from dreamtraj_jax.geometry.tokens import anchor_pose
from dreamtraj_jax.learning.compiler import on_host
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.saved import load_model
from feature_export.backbone import Query, Readout, load_trained_backbone
from feature_export.depth import DepthModel
from feature_export.grounding import Grounder
from feature_export.pretrained import groups_learnt

NO_DEPTH = "No depth was estimated"
_CHANGEABLE = ("predict.", "grounding.", "machine.", *(f"export.{key}" for key in LOCATIONS))


@dataclasses.dataclass(frozen=True)
class Scene:
    """A photo with its object found, and its scale where that can be had."""

    photo: Photo
    mask: np.ndarray
    distance: float | None  # The object's depth in metres.
    depth: np.ndarray | None
    intrinsics: np.ndarray
    sources: dict[str, str]
    notes: list[str]

    @property
    def query(self) -> Query:
        gesture = None if self.photo.there is None else np.array([self.photo.this, self.photo.there])
        return Query(self.photo.image, self.photo.instruction, self.mask, gesture)


class _Reading:
    """A Reader and its backbone. The readout settings come from the model, so they cannot drift from its training."""

    def __init__(self, folder: Path, overrides: Mapping[str, Any]) -> None:
        model = load_model(folder)
        self.config = config = stored_config(model.config, overrides)
        # The factors were measured for one number of samples and of steps.
        same = all(config.predict[key] == model.config["predict"][key] for key in ("samples", "steps"))
        self.model = dataclasses.replace(
            model, config=config.to_dict(), spread_scale=model.spread_scale if same else None
        )
        self._backbone, self._instructions = load_trained_backbone(self.model.config, model.weights_digest), set[str]()

    @functools.cached_property
    def identity(self) -> str:
        """Changes with the weights, and with any setting that decides a prediction."""
        model = self.model
        settings = {**model.config, "machine": None}, model.weights_digest, model.duration_s, model.spread_scale
        return digest(repr(settings), *model.parameters.values(), *model.normaliser)

    def read(self, queries: Sequence[Query]) -> list[Readout]:
        instructions = {query.instruction for query in queries}
        for unused in self._instructions - instructions:
            self._backbone.forget(unused)
        self._instructions = instructions
        return self._backbone.read(queries)


class Predictor:
    """What `load_model` gives. `for_gestures` is a second model, which is loaded when a photo first has `there`."""

    def __init__(self, folder: Path, overrides: Mapping[str, Any], for_gestures: Path | None = None) -> None:
        if fixed := [key for key in overrides if not key.startswith(_CHANGEABLE)]:
            raise InputError(f"config {fixed[0]} has no effect here: only {', '.join(_CHANGEABLE)} may change")
        self._load = functools.cache(functools.partial(_Reading, overrides=overrides))
        self._first = self._load(folder)
        self.config = self._first.config
        self.needs_gesture, self._grounder = reads_gestures(self.config.export), Grounder(self.config.grounding)
        self._folders = {True: for_gestures, False: None} | {self.needs_gesture: folder}

    @property
    def takes_gesture(self) -> bool:
        return self._folders[True] is not None

    @functools.cached_property
    def _learnt(self) -> set[str]:
        return {*self._first.model.learnt_from, *map(digest, groups_learnt(self.config.export))}

    def has_learnt(self, group: str) -> bool:
        """Whether the Reader or its backbone was trained on a group of this name."""
        return digest(group) in self._learnt

    def _reading(self, photo: Photo) -> _Reading:
        if folder := self._folders[photo.there is not None]:
            return self._load(folder)
        if self.needs_gesture:
            raise InputError("this model reads gestures, so it needs `there`: the pixel where the object is to end")
        raise InputError("this model cannot follow `there`; train one on records of the recipe `gestures`")

    def predict(self, image: Pixels, instruction: str, **hints: Unpack[Hints]) -> Trajectory:
        """The trajectory for a file, a Pillow image or an RGB array (H, W, 3) of uint8."""
        return self.follow(self.look(Photo.read(image, instruction, **hints)))

    def identity(self, photo: Photo | None = None) -> str:
        """Of the model that would read this photo, or of the first."""
        return (self._reading(photo) if photo else self._first).identity

    @functools.cached_property
    def _depth_model(self) -> DepthModel | ModelUnavailable:
        try:
            return DepthModel(self.config.predict.depth_model)
        except ModelUnavailable as error:
            return error

    def _find_object(self, photo: Photo) -> tuple[np.ndarray, str]:
        settings = self.config.grounding
        outlined = f", outlined by {settings.segmenter}" if settings.segmenter else ""
        if photo.mask is not None:
            return photo.mask, "given mask"
        if photo.box is not None:
            return self._grounder.from_box(photo.image, photo.box), f"given box{outlined}"
        if photo.this is not None and not photo.object:
            return self._grounder.from_point(photo.image, photo.this), f"given point{outlined}"
        phrase = photo.object or object_phrase(photo.instruction)
        return self._grounder.from_words(photo.image, phrase), f"{phrase!r}, found by {settings.detector}{outlined}"

    def _find_depth(self, photo: Photo, has_intrinsics: bool) -> tuple[float | np.ndarray | None, str, list[str]]:
        if photo.depth is not None:
            return photo.depth, "given map" if np.ndim(photo.depth) else "given distance", []
        if not (has_intrinsics and self.config.predict.depth_model):  # Without intrinsics, depth gives no metres.
            return None, "none", []
        if isinstance(model := self._depth_model, ModelUnavailable):
            return None, "none", [f"{NO_DEPTH}: {model}"]
        note = "Depth is only estimated, and every length shares its error, which can pass a factor of two."
        return model(photo.image), f"estimated by {self.config.predict.depth_model}", [note]

    def look(self, photo: Photo) -> Scene:
        """The first stage of `predict`."""
        model, (mask, object_source) = self._reading(photo).model, self._find_object(photo)
        camera_source, intrinsics = photo.camera
        depth, depth_source, notes = self._find_depth(photo, camera_source != ASSUMED)
        depth_map, distance = (
            (depth, images.depth_under(mask, depth)) if isinstance(depth, np.ndarray) else (None, depth)
        )
        if distance is not None and np.isnan(distance):
            raise InputError("the depth map has only holes where the object is; give its distance as a number")
        duration = "given" if photo.duration_s else "training clips' median" if model.duration_s else "none"
        sources = {"object": object_source, "depth": depth_source, "intrinsics": camera_source, "duration_s": duration}
        if photo.there is not None:
            photo = dataclasses.replace(photo, this=photo.this or tuple(images.nearest_inside(mask).tolist()))
            sources["gesture"] = "from {:g},{:g} to {:g},{:g}".format(*photo.this or (), *photo.there or ())
        return Scene(photo, mask, distance, depth_map, intrinsics, sources, notes)

    def follow(self, scene: Scene) -> Trajectory:
        """The rest of `predict`."""
        return self.trajectory(scene, self.read([scene])[0])

    def read(self, scenes: Sequence[Scene]) -> list[Readout]:
        """A large backbone moves to the GPU once for all the scenes."""
        readings, readouts = [self._reading(scene.photo) for scene in scenes], dict[int, Readout]()
        for reading in dict.fromkeys(readings):
            own = [place for place, other in enumerate(readings) if other is reading]
            readouts.update(zip(own, reading.read([scenes[place].query for place in own]), strict=True))
        return [readouts[place] for place in range(len(scenes))]

    def trajectory(self, scene: Scene, readout: Readout) -> Trajectory:
        readout.require_finite()
        photo, model, intrinsics = scene.photo, self._reading(scene.photo).model, scene.intrinsics
        draws, size = model.draws(Features(*(part[None] for part in readout))), np.array(photo.image.size)
        metric, scale = scene.distance is not None and scene.sources["intrinsics"] != ASSUMED, model.spread_scale
        with on_host():
            first = anchor_pose(
                np.array([*images.mask_centroid(scene.mask), scene.distance if metric else 1]), intrinsics
            )
            found = spread.estimate(draws, np.asarray(first)[None], intrinsics[None], size[None])
        poses, samples, radii = (part[0].astype(float) for part in found)
        position, rotation = (radii * np.array(scale or 1)).T
        calibrated = bool(scale) and not scene.sources["depth"].startswith("estimated")
        duration = photo.duration_s or model.duration_s
        warnings = {
            "The focal length from EXIF is wrong if the photo has been cropped.": scene.sources["intrinsics"] == "EXIF",
            "Scale-free: the object's first depth is 1. Metres need both depth and intrinsics.": not metric,
            "The training clips had no duration, so time runs from 0 to 1. duration_s sets it.": duration is None,
            "The spread is not calibrated, and may be far too small.": len(samples) > 1 and not calibrated,
        }
        notes = [*pocket_caveat(self.config.export.weights, ["unknown"]), *scene.notes]
        return Trajectory(
            poses=poses,
            metric=metric,
            duration_s=duration,
            samples=samples,
            spread=Spread(position, rotation, spread.COVERAGE, calibrated) if len(samples) > 1 else None,
            intrinsics=intrinsics,
            sources=scene.sources,
            notes=notes + [text for text, applies in warnings.items() if applies],
            instruction=photo.instruction,
            image=photo.image,
            mask=scene.mask,
            depth=scene.depth,
        )
