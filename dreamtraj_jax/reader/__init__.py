"""The Reader: a small diffusion transformer from backbone readouts to pose tokens."""
