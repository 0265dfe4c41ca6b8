"""The subcommand that labels robot episodes with gestures."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

from absl import flags

from dreamtraj_jax.data.errors import InputError, about, listed, tally

from .arguments import OUT, Arguments, command, config_flag, flag, required, text_flag

if TYPE_CHECKING:
    from dreamtraj_jax.data.robots.run import Labeller

_count = functools.partial(flag, flags.DEFINE_integer, lower_bound=1)
_number = functools.partial(flag, flags.DEFINE_float, upper_bound=1000)


def _labeller(arguments: Arguments) -> tuple[Labeller, dict[str, Any]]:
    """With the settings that decide its labels."""
    from dreamtraj_jax.data.robots.calibration import Calibrations
    from dreamtraj_jax.data.values import number

    phrase, models = (arguments.phrase or "").strip() or None, arguments.named_config().grounding
    if arguments.calibration is not None and phrase:
        raise InputError("--phrase has no effect with --calibration")
    calibrations = None if arguments.calibration is None else Calibrations(arguments.path("calibration"))
    if not calibrations and not models.detector:
        raise InputError("grounding.detector is empty, so give --calibration")
    if (by_sam2 := arguments.tracker == "sam2") and not models.segmenter:
        raise InputError("grounding.segmenter is empty, so give --tracker=colour")
    with about("--min_px"):
        min_px = number(arguments.min_px)

    from feature_export.labelling.colour import ByColour
    from feature_export.labelling.gesture import GestureLabeller, Tracker
    from feature_export.labelling.placing import ByCalibration, ByDetector

    tracker: Tracker = ByColour()
    if by_sam2 or not calibrations:  # Only these need PyTorch.
        from feature_export.grounding import Grounder
        from feature_export.labelling.sam2 import BySam2

        grounder = Grounder(models)
        tracker = BySam2(grounder, models.segmenter) if by_sam2 else tracker
    place = ByCalibration(calibrations) if calibrations else ByDetector(grounder.candidates, phrase)
    settings = {"calibration": calibrations.digest} if calibrations else {"detector": models.detector, "phrase": phrase}
    settings |= {"tracker": models.segmenter if by_sam2 else arguments.tracker}
    return GestureLabeller(place, tracker, min_px), {**settings, "min_px": min_px}


@command(
    required("root", "For rlds, the folder with dataset_info.json; for droid, the one with annotation/ and videos/."),
    OUT,
    text_flag("camera", "For rlds, an image under steps/observation (image_0, or image); for droid, 0 (default) or 1."),
    text_flag("calibration", "A JSON file of size, intrinsics, camera_to_robot and tool_offset; else a detector runs."),
    text_flag("phrase", "The object for the detector to find; by default the one that each instruction names."),
    flag(flags.DEFINE_enum, "tracker", "sam2", "sam2, or for plain objects colour.", enum_values=["sam2", "colour"]),
    _count("min_frames", 14, "The shortest episode."),
    _count("max_frames", None, "The longest episode; by default 56 for rlds and 150 for droid."),
    _number("min_px", 30, "The least move in the image, in pixels at 640x480.", lower_bound=0),
    _number("fps", 5, "The episodes' frames a second.", lower_bound=0.1),
    config_flag("pocket; only its grounding models are used"),
    extras=["data", "export"],
    choices=["rlds", "droid"],
)
def label_gestures(arguments: Arguments) -> None:
    """Turn robot episodes into clips with `this` and `there`."""
    from dreamtraj_jax.data.robots.run import DROPPED, Timing, label_corpus
    from dreamtraj_jax.data.values import number

    reader = importlib.import_module(f"dreamtraj_jax.data.robots.{arguments.choice}")
    with about("--fps"):
        timing = Timing(arguments.min_frames, arguments.max_frames or reader.MOST_FRAMES, number(arguments.fps))
    if timing.min_frames > timing.max_frames:
        raise InputError(f"--min_frames is {timing.min_frames}, over --max_frames, which is {timing.max_frames}")
    root, out = arguments.local_path("root"), arguments.local_path("out")
    if not root.is_dir():
        raise InputError(f"{root} is no folder" if root.exists() else f"{root} does not exist")
    corpus = reader.open_corpus(root, arguments.camera)
    label, settings = _labeller(arguments)
    done = label_corpus(corpus, out, timing, label, {"root": str(root.resolve()), **settings})
    print(f"{done.kept} of {corpus.total} episodes were labelled" + f", in {done.manifest}" * bool(done.kept) + ".")
    if done.dropped:
        print(f"{len(done.dropped)} were dropped; {out / DROPPED} has each with its reason:")
        print(tally(done.dropped.values()))
    if done.failures:
        causes = [f"episode {name!r}: {cause}" for name, cause in done.failures.items()]
        heading = f"{len(causes)} of {corpus.total} episodes could not be read:"
        raise InputError(listed(heading, causes, "The others are done. Mend these, and run the same command again."))
    if not done.kept:
        raise InputError("no episode was kept")
