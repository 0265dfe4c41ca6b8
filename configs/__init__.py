"""Experiment configs: a recipe on a backbone, written `recipe:backbone`."""

from .resolve import get_config, override, stored_config

__all__ = ["get_config", "override", "stored_config"]
