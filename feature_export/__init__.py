"""Everything that runs PyTorch. Nothing here starts JAX."""
