"""The export beside the stock diffusers pipeline generating and decoding the same clips. About 2 minutes on two cores.

FLOPs: each side runs on pocket with A14B's sampler settings while its calls to each model are counted, and a call is
priced by PyTorch's FLOP counter on the real architecture. Clock: both sides on pocket, in turn, once warm; the
export's time includes loading the weights and writing the records.
"""

from __future__ import annotations

import collections
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import torch
from common import levers, seconds, simulated, work_folder
from diffusers import WanImageToVideoPipeline
from full_size import full_size_pipeline
from ml_collections import ConfigDict
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import Clip
from dreamtraj_jax.data.images import load_image
from feature_export.backbone import Query
from feature_export.export import export
from feature_export.wan.backbone import WanBackbone
from feature_export.wan.codec import Codec
from feature_export.wan.loading import load_pipeline

_SAMPLER = ("steps", "guidance", "cache_stride", "read_step", "official_sigmas")
_whole_vae = mock.patch("feature_export.wan.backbone.codec_of", Codec)  # Wan2.2's VAEs have no shortcut like pocket's.


def generate(pipeline: WanImageToVideoPipeline, image: Image.Image, instruction: str) -> None:
    """What a user of diffusers would run to get the video."""
    settings = get_config("paper:pocket").export
    pipeline.set_progress_bar_config(disable=True)
    pipeline(
        image,
        instruction,
        height=settings.height,
        width=settings.width,
        num_frames=49,
        num_inference_steps=settings.steps,
        guidance_scale=settings.guidance,
        max_sequence_length=settings.text_length,
    )


@functools.cache
def prices(height: int, width: int) -> dict[str, int]:
    """The FLOPs of one call to each of A14B's models."""
    pipeline, empty = full_size_pipeline("a14b", "meta"), functools.partial(torch.empty, device="meta")
    latent = 13, height // 8, width // 8
    calls: dict[str, Callable[[], object]] = {
        "transformer": lambda: pipeline.transformer(
            empty(1, 36, *latent).bfloat16(), empty(1), empty(1, 512, 4096).bfloat16()
        ),
        "encode": lambda: pipeline.vae.encode(empty(1, 3, 49, height, width)),
        "decode": lambda: pipeline.vae.decode(empty(1, 16, *latent)),
        "text": lambda: pipeline.text_encoder(empty(1, 512, dtype=torch.long)),
    }
    flops = {}
    for name, call in calls.items():
        with FlopCounterMode(display=False) as counter:
            call()
        flops[name] = counter.get_total_flops()
    return flops


def flops_of(run: Callable[[WanImageToVideoPipeline], object], settings: ConfigDict) -> int:
    """What `run` would cost on A14B at the size in `settings`."""
    pipeline, counts = load_pipeline(get_config("pocket").export), collections.Counter[str]()
    for name, model in (("transformer", "transformer"), ("transformer", "transformer_2"), ("text", "text_encoder")):
        getattr(pipeline, model).register_forward_hook(lambda *_, name=name: counts.update([name]))
    vae = pipeline.vae
    with mock.patch.object(vae, "encode", wraps=vae.encode), mock.patch.object(vae, "decode", wraps=vae.decode):
        run(pipeline)
        counts.update(encode=vae.encode.call_count, decode=vae.decode.call_count)
    total = sum(count * prices(settings.height, settings.width)[name] for name, count in counts.items())
    print(f"{counts['transformer']:2} passes, {total / 1e15:5.2f} PFLOP", end="")
    return total


def flop_ratios(query: Query) -> dict[str, float]:
    print(f"{'stock':14}", end="")
    stock = flops_of(lambda pipeline: generate(pipeline, query.image, query.instruction), get_config("paper").export)
    ratios = {}
    for label, config in levers("a14b", (352, 608)).items():
        real = config.export
        small = get_config("paper:pocket", {f"export.{key}": real[key] for key in _SAMPLER})

        def read(pipeline: WanImageToVideoPipeline, small: ConfigDict = small) -> None:
            with _whole_vae:
                WanBackbone(pipeline, small.export, small.machine, torch.device("cpu")).read([query])

        print(f"\n{label:14}", end="")
        ratios[label] = stock / flops_of(read, real)
        print(f", {ratios[label]:.2f}x fewer", end="")
    print()
    return ratios


def clock_ratios(clips: Sequence[Clip]) -> dict[str, float]:
    pipeline = load_pipeline(get_config("pocket").export).to("cuda" if torch.cuda.is_available() else "cpu")

    def stock(batch: Sequence[Clip]) -> None:
        for clip in batch:
            assert clip.image is not None
            generate(pipeline, load_image(clip.image), clip.instruction)

    def ours(recipe: str, batch: Sequence[Clip]) -> None:
        with tempfile.TemporaryDirectory() as out:
            export(batch, Path(out), get_config(f"{recipe}:pocket"))

    sides: dict[str, Callable[[Sequence[Clip]], None]] = {
        "stock": stock,
        **{recipe: functools.partial(ours, recipe) for recipe in ("paper", "fast")},
        **{f"{recipe}, whole VAE": functools.partial(_whole_vae(ours), recipe) for recipe in ("paper", "fast")},
    }
    for side in sides.values():
        side(clips[:1])
    rounds = [{name: seconds(side, clips[start::2]) for name, side in sides.items()} for start in range(2)]
    totals = {name: sum(times[name] for times in rounds) for name in sides}
    print("pocket, seconds a clip:", {name: round(total / len(clips), 3) for name, total in totals.items()})
    return {name: totals["stock"] / total for name, total in totals.items()}


def main() -> None:
    with work_folder() as work:
        clips = simulated(work, 16, seed=12)
        flops = flop_ratios(Query(Image.new("RGB", (64, 64)), clips[0].instruction, None))
        clock = clock_ratios(clips)
    kinds = {"flops": flops, "clock": clock}
    print(json.dumps({f"{name}_{kind}": round(kinds[kind][name], 2) for name in ("paper", "fast") for kind in kinds}))


if __name__ == "__main__":
    main()
