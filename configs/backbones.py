"""What depends on the backbone: its weights, its taps and the Reader's size."""

from __future__ import annotations

from typing import Any

BACKBONES: dict[str, dict[str, Any]] = {
    "a14b": {
        "export": {
            "weights": "Wan-AI/Wan2.2-I2V-A14B-Diffusers",
            "dtype": "bfloat16",
            "height": 480,
            "width": 832,
            "keep_aspect": True,
            "text_length": 512,
            "text_model": "sentence-transformers/all-mpnet-base-v2",
            "official_sigmas": True,
            "track_heads": ((28, 32),),
            "hidden_blocks": (0, 19, 39),
        },
        "reader": {"width": 256, "depth": 4, "heads": 4},
        "train": {"steps": 5800, "batch": 128, "rate": 3e-4},
        "machine": {"export_batch": 1, "offload": True},
    },
    "pocket": {
        "export": {
            "weights": "pocket",
            "dtype": "float32",
            "height": 64,
            "width": 64,
            "keep_aspect": False,
            "text_length": 20,
            "text_model": "",
            "official_sigmas": False,
            "track_heads": ((2, 0),),
            "hidden_blocks": (0, 2, 5),
        },
        "reader": {"width": 64, "depth": 2, "heads": 4},
        "train": {"steps": 2000, "batch": 32, "rate": 3e-3},
        "machine": {"export_batch": 4, "offload": False},
    },
}
