"""The paper's recipe with a cheaper export: no guidance, a longer cache stride and, on Wan2.2, a smaller image.

    dreamtraj export --config=fast --clips=CLIPS --out=RECORDS

docs/export.md has what each of these saves and costs, and the settings for a few-step LoRA.
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import paper

_SIZES = {"a14b": (352, 608), "ti2v_5b": (480, 832)}


def get_config(backbone: str = "a14b") -> ConfigDict:
    config = paper.get_config(backbone)
    config.name = f"fast:{backbone}"
    config.export.update(guidance=1.0, cache_stride=4)
    if backbone in _SIZES:
        config.export.height, config.export.width = _SIZES[backbone]
    return config
