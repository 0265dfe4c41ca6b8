"""Pointing gestures (This&That, arXiv 2407.05530): the branch that lets two points steer a Wan, and its training."""
