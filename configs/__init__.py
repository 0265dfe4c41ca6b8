"""Experiment configs: a recipe on a backbone, written `recipe:backbone`."""

from .resolve import get_config, override, stored_config
from .sweeps import get_sweep

__all__ = ["get_config", "get_sweep", "override", "stored_config"]
