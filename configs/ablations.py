"""The paper's ablations, as changes to whichever config they are run on.

dreamtraj ablate --config=paper --clips=CLIPS --out=ABLATIONS
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from . import paper
from .backbones import SHAPES, backbone_of

Variants = dict[str, dict[str, Any]]  # Overrides, by the name of their row.


def _inputs(config: ConfigDict) -> Variants:
    """The first two also do without the start and the points, and the second without pooling along the track."""
    still = [region for region in config.export.pooling if region != "track"] or ["scene"]
    bare = {"export.start": False, "export.points": False}
    return {
        "tracks only": {"features.inputs": ["motion", "text"], **bare},
        "hidden states only": {"features.inputs": ["hidden", "text"], **bare, "export.pooling": still},
        "no instruction": {"features.inputs": ["motion", "hidden"]},
    }


def _heads(config: ConfigDict) -> Variants:
    """In place of the config's own: the next head of its block, and the same head of the first and the last block."""
    (block, head), (blocks, heads) = config.export.track_heads[0], SHAPES[backbone_of(config)]
    others = (block, (head + 1) % heads), (0, head), (blocks - 1, head)
    return {"head {}, {}".format(*other): {"export.track_heads": [other]} for other in others}


def _blocks(config: ConfigDict) -> Variants:
    blocks = SHAPES[backbone_of(config)][0]
    return {
        f"pool block {block} alone": {"export.hidden_blocks": [block]} for block in (0, (blocks - 1) // 2, blocks - 1)
    }


def _read_step(config: ConfigDict) -> Variants:
    steps = (config.export.steps * tenths // 10 for tenths in (0, 2, 4, 6))
    return {f"read step {step}": {"export.read_step": step, "export.earlier_steps": []} for step in steps}


def _cache_stride(config: ConfigDict) -> Variants:
    """Strides that reach the read step in one pass are all the same."""
    own, step = config.export.cache_stride, config.export.read_step
    strides = [stride for stride in (1, 2, 4) if min(stride, step) != min(own, step)]
    return {f"cache stride {stride}": {"export.cache_stride": stride} for stride in strides}


def _losses(_: ConfigDict) -> Variants:
    return {f"no {term} loss": {f"loss.{term}": 0.0} for term in ("endpoint", "chordal", "smoothness")}


def _backbone(config: ConfigDict) -> Variants:
    export = {**paper.get_config("dinov2").export, "start": config.export.start, "points": config.export.points}
    return {"DINOv2": {f"export.{key}": value for key, value in export.items()}}


ABLATIONS: dict[str, Callable[[ConfigDict], Variants]] = {
    "inputs": _inputs,
    "heads": _heads,
    "blocks": _blocks,
    "read_step": _read_step,
    "cache_stride": _cache_stride,
    "losses": _losses,
    "symmetry": lambda _: {"no symmetry": {"loss.symmetry": False}},
    "generated": lambda _: {"no generated clips": {"train.generated": False}},
    "backbone": _backbone,
}
NEED_A_VIDEO_MODEL = ("heads", "read_step", "cache_stride", "backbone")
