"""The paper's recipe (arXiv 2608.00486). docs/method.md lists what was chosen where the paper is silent.

dreamtraj export --config=paper --clips=CLIPS --out=RECORDS
dreamtraj crossval --records=RECORDS --out=RUN
"""

from __future__ import annotations

from ml_collections import ConfigDict

from .backbones import BACKBONES


def get_config(backbone: str = "a14b") -> ConfigDict:
    config = ConfigDict(
        {
            "name": f"paper:{backbone}",
            "export": {
                "kind": "wan",
                "lora_high_noise": "",
                "lora_low_noise": "",
                "gestures": "",
                "steps": 40,
                "shift": 5.0,
                "guidance": 3.5,
                "negative_prompt": "",
                "seed": 0,
                "cache_stride": 2,
                "read_step": 16,
                "earlier_steps": (),
                "start": False,
                "points": False,
                "shifted_views": False,
                "after_rope": False,
                "temperature": 0.0,
                "pooling": ("scene",),
            },
            "grounding": {"segmenter": "facebook/sam2.1-hiera-tiny", "threshold": 0.0, "tie": 0.85},
            "cascade": {"steps": 40, "guidance": 3.5, "cache_stride": 1},
            "features": {"components": 128, "whiten": 0.0, "inputs": ("motion", "hidden", "text")},
            "reader": {"members": 1},
            "loss": {"endpoint": 0.1, "chordal": 0.1, "smoothness": 0.05, "symmetry": True, "huber": 0.0},
            "train": {"optimizer": "adamw", "weight_decay": 0.01, "dtype": "auto", "seed": 0, "generated": True},
            "sample": {"steps": 20, "samples": 1, "seed": 0},
            "crossval": {"folds": 5, "seed": 0, "instruction_only": True, "score_generated": False, "chosen_on": ()},
            "predict": {
                "samples": 32,
                "steps": 20,
                "seed": 0,
                "calibrate": True,
                "depth_model": "Intel/zoedepth-nyu-kitti",
            },
            "machine": {"memory_gb": 1.0},
        }
    )
    config.update(ConfigDict(BACKBONES[backbone]))
    return config
