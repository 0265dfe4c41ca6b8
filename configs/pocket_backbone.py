"""How the pocket backbone is trained. docs/pocket.md gives the run time.

dreamtraj train-pocket --out=FOLDER
"""

from __future__ import annotations

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "videos": 24000,
            "vae_steps": 5000,
            "shared_steps": 18000,
            "expert_steps": 600,
            "rate": 3e-3,
            "bfloat16": True,  # Turn this off on a CPU with no bfloat16 instructions.
            "compile": True,  # Needs a C++ compiler.
        }
    )
