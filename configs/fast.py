"""The paper's recipe with a cheaper export: no guidance and a longer cache stride.

    dreamtraj export --config=fast --clips=CLIPS --out=RECORDS

A smaller image and a few-step LoRA save more, and are settings; docs/export.md says why they are not the default.
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import paper


def get_config(backbone: str = "a14b") -> ConfigDict:
    config = paper.get_config(backbone)
    config.name = f"fast:{backbone}"
    config.export.update(guidance=1.0, cache_stride=4)
    return config
