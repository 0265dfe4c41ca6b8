"""The demo's config: `best` on pocket, made quicker.

    dreamtraj demo

That takes a few minutes on two cores. docs/benchmarks.md has its scores.
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import best


def get_config() -> ConfigDict:
    config = best.get_config("pocket")
    config.name = "pocket"
    config.export.update(shifted_views=False, read_step=4, cache_stride=8)  # So that the sampler and its cache run.
    config.reader.members = 1
    config.train.steps = 1000
    config.sample.samples = 1  # Averaging would make instruction_only hedge, which flatters the Reader's lead.
    return config
