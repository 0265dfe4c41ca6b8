"""Rotations, cameras and pose tokens in JAX. Every function takes any leading axes."""
