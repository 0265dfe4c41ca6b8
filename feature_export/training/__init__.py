"""Training a Wan of any size on videos."""
