"""The subcommands that use a trained Reader."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from absl import flags

from dreamtraj_jax.data.errors import InputError, about, failed_clips

from .arguments import OUT, Arguments, command, flag, require_extra, text_flag

if TYPE_CHECKING:
    from dreamtraj.photo import Photo
    from dreamtraj.predictor import Predictor

_MODEL = text_flag("model", "A folder that train or to-torch wrote; by default the pocket Reader in the package.")
_HINTS = {
    "mask": "An image or .npy of the object's pixels. By default the object is found from the instruction.",
    "box": "x0,y0,x1,y1 around the object, in pixels.",
    "this": "x,y of a pixel on the object.",
    "there": "x,y of the pixel where the object's middle is to end. With --this, that makes a gesture.",
    "object": "The object's name, where the instruction's first noun phrase will not do.",
    "depth": "The object's depth in metres, or a depth map's file. By default it is estimated from the image.",
    "depth_scale": "The depth map's unit: mm, cm, m, or a number of metres.",
    "intrinsics": "fx,fy,cx,cy in pixels; by default from EXIF. Without any, the result is scale-free.",
    "duration_s": "How long the motion takes; by default the training clips' median.",
}
_HINT_FLAGS = [text_flag(name, text) for name, text in _HINTS.items()]


def _hints(arguments: Arguments) -> Any:
    return {name: getattr(arguments, name) for name in _HINTS}


def _predictor(arguments: Arguments) -> Predictor:
    import dreamtraj

    with about("--model" if arguments.model else "the pocket Reader"):
        return dreamtraj.load_model(arguments.model, arguments.overrides)


def _batch(
    arguments: Arguments, predictor: Callable[[], Predictor]
) -> tuple[dict[str, Callable[[], Photo]], dict[str, str]]:
    """A way to read each image of --clips, or of the folder --image; and each clip's group."""
    from dreamtraj.photo import Photo
    from dreamtraj_jax.data.clips import load_clips, require_gestures
    from dreamtraj_jax.data.images import images_in

    if arguments.clips:
        if extra := [name for name in arguments.given() if name in ("instruction", *_HINTS)]:
            raise InputError(f"--{extra[0]} has no effect with --clips, whose rows say that for each image")
        clips = load_clips(arguments.path("clips"), required=["instruction", "image"])
        if gestures := arguments.gestures or predictor().needs_gesture:
            require_gestures(clips)
        elif any(clip.there for clip in clips):
            print("The clips' this and there are not used, as they give away the endpoint; --gestures uses them.")
        photos = {clip.id: functools.partial(Photo.from_clip, clip, gestures) for clip in clips}
        return {**photos}, {clip.id: clip.group for clip in clips}
    read = functools.partial(Photo.read, instruction=arguments.instruction, prefix="--", **_hints(arguments))
    return {path.name: functools.partial(read, path) for path in images_in(arguments.path("image"))}, {}


def _predict_batch(arguments: Arguments) -> None:
    from dreamtraj import batch

    batch.check_folder(out := arguments.path("out"))
    photos, groups = _batch(arguments, predictor := functools.cache(functools.partial(_predictor, arguments)))
    outcome = batch.predict_batch(predictor(), photos, groups, out, arguments.rate)
    done = len(photos) - len(outcome.failures)
    print(*outcome.notes, f"Wrote {done} trajectories in {out}; {batch.INDEX} lists their folders.", sep="\n")
    if outcome.failures:
        raise failed_clips(outcome.failures, len(photos), f"They are listed in {out / batch.INDEX}.")


@command(
    text_flag("image", "The photo, or a folder of photos that share the other flags."),
    text_flag("instruction", "What should happen."),
    text_flag("clips", "In place of those two, a manifest with an image and an instruction on each row."),
    flag(
        flags.DEFINE_bool, "gestures", False, "Use the this and there of --clips, as a model for gestures always does."
    ),
    OUT,
    _MODEL,
    *_HINT_FLAGS,
    flag(flags.DEFINE_float, "rate", None, "Resample the TUM file to this many poses a second."),
    extras=["export"],
)
def predict(arguments: Arguments) -> None:
    """Predict an object's trajectory from an image and an instruction."""
    if bool(arguments.image) == bool(arguments.clips) or (arguments.image and not arguments.instruction):
        raise InputError("give --image and --instruction, or else --clips")
    if arguments.gestures and not arguments.clips:
        raise InputError("--gestures goes with --clips; for one image, give --this and --there")
    if arguments.rate is not None and not 0 < arguments.rate < float("inf"):
        raise InputError(f"--rate={arguments.rate:g} must be above 0")
    if arguments.clips or arguments.path("image").is_dir():
        _predict_batch(arguments)
        return
    from dreamtraj import batch
    from dreamtraj.photo import Photo

    photo, out = Photo.read(arguments.image, arguments.instruction, "--", **_hints(arguments)), arguments.path("out")
    predictor = _predictor(arguments)
    trajectory = predictor.follow(batch.look(predictor, photo, out))
    trajectory.save(out, arguments.rate)
    print(*trajectory.summary(), f"Wrote trajectory.json, trajectory.tum and overlay.png in {out}", sep="\n")


@command(_MODEL, OUT, configurable=False)
def to_torch(arguments: Arguments) -> None:
    """Write a Reader for PyTorch, with its PCA and normalisation."""
    import dreamtraj

    dreamtraj.to_torch(arguments.model, arguments.out)
    print(f"Load it with feature_export.TorchReader.from_pretrained({arguments.out!r})")


@command(
    _MODEL,
    text_flag("image", "A photo to start with; by default the example in the package. The page can load others."),
    text_flag("instruction", "The instruction to start with."),
    *_HINT_FLAGS,
    text_flag("run", "In place of a model, browse a folder with predictions.npz, as crossval and predict write."),
    text_flag("clips", "The clips of --run, which hold the truth; by default clips/ beside it."),
    text_flag("host", "The address to listen on. Anyone who can reach it can use the page.", "127.0.0.1"),
    flag(flags.DEFINE_integer, "port", 8080, "The port, or the next that is free.", lower_bound=1, upper_bound=65535),
    extras=["view"],
)
def view(arguments: Arguments) -> None:
    """Predict in a browser, in 3-D, or browse a run against the truth."""
    import dreamtraj
    from dreamtraj.photo import Photo
    from dreamtraj.viewer import Browsing, Predicting, serve
    from dreamtraj_jax.data.clips import load_clips

    if arguments.run:
        if extra := [name for name in arguments.given() if name in ("model", "image", "instruction", *_HINTS)]:
            raise InputError(f"--{extra[0]} has no effect with --run")
        run = arguments.path("run")
        page: Any = Browsing(run, arguments.path("clips") if arguments.clips else run.parent / "clips")
    else:
        if arguments.clips:
            raise InputError("--clips goes with --run")
        require_extra("export")
        if arguments.image:
            photo = Photo.read(arguments.image, arguments.instruction or "move it", "--", **_hints(arguments))
        elif hints := [name for name in arguments.given() if name in _HINTS]:
            raise InputError(f"--{hints[0]} goes with --image")
        else:
            photo = Photo.from_clip(dataclasses.replace(load_clips(dreamtraj.EXAMPLE)[0], mask=None))
        page = Predicting(
            _predictor(arguments), photo, arguments.instruction or ("" if arguments.image else photo.instruction)
        )
    with serve(page, arguments.host, arguments.port) as address:
        print(f"Open {address}; Ctrl-C stops it.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
