"""How a backbone learns to follow gestures. docs/gestures.md gives pocket's run time.

dreamtraj train-gestures --out=FOLDER
dreamtraj train-gestures --backbone=ti2v_5b --clips=CLIPS --out=FOLDER
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import limits, paper

_EXPORT = ("weights", "dtype", "height", "width", "keep_aspect", "text_length", "shift")


def get_config(backbone: str = "pocket") -> ConfigDict:
    export = paper.get_config(backbone).export
    config = ConfigDict(
        {
            "export": {key: export[key] for key in _EXPORT},
            "examples": {
                "simulated": 16000,  # Without --clips.
                "frames": 13,  # Latent frames in a step: as many clips as fit, of each of these lengths in turn.
                "frame_counts": (13,),
                "deictic": 0.3,  # The share of prompts that become "put this to there".
                "text_dropout": 0.1,
                "moving_weight": 1.0,
            },
            # The steps, and the branch's rate, are the paper's. It tunes every weight at 1e-5, which is rank 0 here;
            # for Wan2.2 that would not fit on one GPU, so the default is a LoRA that is then merged.
            "language": {"enabled": True, "rank": 64, "optimizer": "adamw", "rate": 1e-4, "steps": 99000},
            "branch": {
                "blocks": 4,
                "joins": 8,
                "shared": False,  # One branch for both experts, which suits only experts that are near copies.
                "dtype": "bfloat16",
                "optimizer": "adamw",
                "rate": 5e-6,
                "steps": 30000,
            },
            "machine": {"bfloat16": True, "compile": False, "recompute": True},
        }
    )
    if backbone == "pocket":
        # The tabletop's own tasks are deictic two times in five, and `train-pocket` is its first stage.
        config.examples.update(frames=39, frame_counts=(3, 3, 3, 3, 3, 13), deictic=0.0, text_dropout=0.03)
        config.examples.moving_weight = 9.0
        config.language.update(enabled=False, rank=0, optimizer="muon", rate=3e-4, steps=600)
        config.branch.update(blocks=2, joins=6, shared=True, dtype="float16", optimizer="muon", rate=4e-3, steps=6000)
        config.machine.update(compile=True, recompute=False)
    return config


def check(config: ConfigDict) -> None:
    examples, counts = config.examples, config.examples.frame_counts
    possible = counts and all(type(count) is int and 2 <= count <= min(13, examples.frames) for count in counts)
    rules = {
        "examples.frame_counts": (possible, "a list of numbers from 2 to 13, and none above examples.frames"),
        "examples.frames": (
            not (possible and config.export.keep_aspect and examples.frames >= 2 * min(counts)),
            "that of one clip while export.keep_aspect lets clips differ in shape",
        ),
        "machine.bfloat16": (config.machine.bfloat16 or config.export.dtype == "float32", "true below float32"),
        **{f"examples.{key}": (examples[key] <= 1, "at most 1") for key in ("deictic", "text_dropout")},
        **{
            f"{s}.optimizer": (config[s].optimizer in ("adamw", "muon"), "adamw or muon")
            for s in ("language", "branch")
        },
        **{f"{s}.dtype": (config[s].dtype in limits.DTYPES, " or ".join(limits.DTYPES)) for s in ("export", "branch")},
    }
    limits.enforce(config, rules)
