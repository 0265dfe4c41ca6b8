"""Where the time of one prediction goes, on pocket, once warm. About two minutes on two cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from common import command_seconds, simulated, work_folder
from PIL import Image

import dreamtraj
from dreamtraj.photo import Photo
from dreamtraj_jax.data.clips import Clip, load_clips
from dreamtraj_jax.evaluation import spread
from dreamtraj_jax.reader.saved import Model
from feature_export.depth import DepthModel
from feature_export.grounding import Grounder
from feature_export.wan.backbone import WanBackbone

STAGES = {
    "read inputs": (Photo, "read"),
    "detect": (Grounder, "find"),
    "segment": (Grounder, "from_box"),
    "estimate depth": (DepthModel, "__call__"),
    "backbone": (WanBackbone, "read"),
    "Reader": (Model, "draws"),
    "poses and spread": (spread, "estimate"),
    "write files": (dreamtraj.Trajectory, "save"),
}


def stage_ms(predictions: list[Callable[[], dreamtraj.Trajectory]]) -> dict[str, float]:
    """The median of each stage, after the first prediction."""
    times = collections.defaultdict[str, list[float]](list)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments, **options)
            times[name].append(time.perf_counter() - start)
            return result

        return run

    with contextlib.ExitStack() as stack, tempfile.TemporaryDirectory() as out:
        for name, (owner, method) in STAGES.items():
            stack.enter_context(mock.patch.object(owner, method, timed(name, getattr(owner, method))))
        for predict in predictions:
            timed("all", lambda predict=predict: predict().save(out))()
    return {name: round(1e3 * statistics.median(values[1:]), 1) for name, values in times.items()}


def main() -> None:
    predictor, (example,) = dreamtraj.load_model(), load_clips(dreamtraj.EXAMPLE)

    def given(clip: Clip) -> Callable[[], dreamtraj.Trajectory]:
        assert clip.image
        hints: Any = {name: getattr(clip, name) for name in ("mask", "depth", "depth_scale", "intrinsics")}
        return functools.partial(predictor.predict, clip.image, clip.instruction, **hints)

    with work_folder() as work:
        clips, large = simulated(work, 100, seed=22), [work / name for name in ("large.jpg", "large.png")]
        for path, name in zip(large, ("image.png", "mask.png"), strict=True):
            Image.open(dreamtraj.EXAMPLE / name).resize((4000, 3000), Image.Resampling.NEAREST).save(path)
        cases: dict[str, Any] = {
            "a given mask and depth": list(map(given, clips[:20])),
            "12 megapixels, a given mask": [lambda: predictor.predict(large[0], example.instruction, mask=large[1])]
            * 4,
            "nothing but intrinsics": [
                given(Clip("", "", example.instruction, example.image, None, example.intrinsics))
            ]
            * 4,
        }
        figures = {name: stage_ms(predictions) for name, predictions in cases.items()}
        print(*(f"{name}: {stages}" for name, stages in figures.items()), sep="\n")
        for name, folder in {"one image": dreamtraj.EXAMPLE, "100 images": work / "clips-22-100"}.items():
            with tempfile.TemporaryDirectory() as out:
                elapsed = command_seconds("predict", f"--clips={folder}", f"--out={out}")
            print(f"The command, from cold, on {name}: {elapsed:.1f} s")
    print(json.dumps({"warm_per_second": round(1e3 / figures["a given mask and depth"]["all"], 2)}))


if __name__ == "__main__":
    main()
