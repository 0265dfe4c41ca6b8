"""Seconds a clip and peak GPU memory for the full-size architectures, on random weights. Needs a CUDA GPU."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from common import seconds
from full_size import full_size_pipeline
from PIL import Image

from dreamtraj_configs import get_config
from feature_export.backbone import Query
from feature_export.wan.backbone import WanBackbone

CLIPS = 2


class TimedBackbone(WanBackbone):
    """Counts apart the seconds spent moving models to the GPU, which an export pays once for every 16 clips."""

    moving = 0.0

    @contextlib.contextmanager
    def _on_device(self, module: torch.nn.Module) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            torch.cuda.synchronize()
            self.moving += seconds(stack.enter_context, super()._on_device(module))
            yield


def measure(backbone: str, queries: Sequence[Query]) -> dict[str, dict[str, float]]:
    pipeline, figures = full_size_pipeline(backbone, "cuda", park_on="cpu"), {}
    for recipe in ("fast", "paper"):
        config = get_config(f"{recipe}:{backbone}", {"export.text_model": ""})
        reader = TimedBackbone(pipeline, config.export, config.machine, torch.device("cuda"))
        torch.cuda.reset_peak_memory_stats()
        elapsed = seconds(reader.read, queries)  # Readouts come back to the CPU, so this waits for the GPU.
        figures[config.name] = {
            "seconds_per_clip": round((elapsed - reader.moving) / len(queries), 1),
            "seconds_moving_models": round(reader.moving, 1),
            "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
        }
        print(config.name, figures[config.name], flush=True)
    return figures


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    mask = np.zeros((480, 832), bool)
    mask[200:300, 300:450] = True
    queries = [Query(Image.new("RGB", (832, 480), (i, 99, 99)), "lift the red cube", mask) for i in range(CLIPS)]
    print(json.dumps({"gpu": torch.cuda.get_device_name(), **measure("a14b", queries), **measure("ti2v_5b", queries)}))


if __name__ == "__main__":
    main()
