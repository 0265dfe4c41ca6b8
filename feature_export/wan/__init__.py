"""Wan image-to-video models of any size, read early in denoising."""
