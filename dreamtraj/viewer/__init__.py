"""The browser page of `dreamtraj view`, on viser."""

from dreamtraj.viewer.browsing import Browsing
from dreamtraj.viewer.predicting import Predicting
from dreamtraj.viewer.stage import serve

__all__ = ["Browsing", "Predicting", "serve"]
