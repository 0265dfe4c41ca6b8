"""Pocket: a miniature Wan, and the code that trains it on videos."""
