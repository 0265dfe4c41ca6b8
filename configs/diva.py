"""DiVA, the policy that follows a video plan. docs/rollouts.md has pocket's run time and scores.

dreamtraj train-policy --out=FOLDER
dreamtraj train-policy --config=paper --out=FOLDER
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import limits


def get_config(name: str = "pocket") -> ConfigDict:
    """The paper gives the encoder, the tokens, the layers, the chunk and the goal frames. The rest follow ACT."""
    config = ConfigDict(
        {
            "demonstrations": {"count": 2000, "size": 256, "seed": 0},
            "model": {
                "goal": "plan",  # Or with no plan: `words`, or `gesture` for the words and the two points.
                "encoder": "resnet18",
                "marks": False,
                "goal_frames": 25,
                "tokens": 16,
                "width": 512,
                "heads": 8,
                "encoder_layers": 4,
                "decoder_layers": 7,
                "chunk": 10,
            },
            "pretrained": "timm/resnet18.a1_in1k/model.safetensors",
            "train": {
                "optimizer": "adamw",
                "rate": 1e-4,
                "weight_decay": 1e-4,
                "steps": 50000,
                "batch": 8,  # Demonstrations.
                "observations": 4,  # Of each.
                "temporal_noise": True,
                "turn_dropout": 0.0,  # How often the gripper's rotation is hidden.
                "seed": 0,
            },
            "execute": 10,  # The actions of a chunk that are taken before looking again.
            "machine": {"checkpoint_every_s": 60.0},
        }
    )
    if name == "pocket":  # Its plans have 13 different frames.
        config.demonstrations.update(count=6000, size=64)
        config.model.update(encoder="patches", marks=True, goal_frames=13, tokens=6, width=64, heads=4)
        config.model.update(encoder_layers=2, decoder_layers=1)
        config.train.update(optimizer="muon", rate=5e-3, weight_decay=0.05, steps=6000, batch=16, observations=6)
        config.update(pretrained="", execute=4)
        config.train.turn_dropout = 0.8
    return config


def check(config: ConfigDict) -> None:
    model, stride = config.model, 32 if config.model.encoder == "resnet18" else 8
    rules = {
        "model.goal": (model.goal in ("plan", "words", "gesture"), "plan, words or gesture"),
        "model.encoder": (model.encoder in ("resnet18", "patches"), "resnet18 or patches"),
        "model.marks": (model.marks or model.goal != "gesture", "true, since the marks carry the gesture"),
        "model.goal_frames": (model.goal_frames <= 49, "at most a plan's 49"),
        "model.width": (model.width % model.heads == 0, "a multiple of model.heads"),
        "pretrained": (not config.pretrained or model.encoder == "resnet18", "empty for this encoder"),
        "demonstrations.size": (config.demonstrations.size in range(stride, 513, stride), f"{stride}n, up to 512"),
        "train.optimizer": (config.train.optimizer in ("adamw", "muon"), "adamw or muon"),
        "execute": (config.execute <= model.chunk, "at most model.chunk"),
    }
    limits.enforce(config, rules)
