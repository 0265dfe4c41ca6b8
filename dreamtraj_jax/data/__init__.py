"""Clips, records and folds: the formats that the two halves of the project share. Imports no JAX."""
