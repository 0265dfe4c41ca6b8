"""Scores, baselines, cross-validation and reports."""
