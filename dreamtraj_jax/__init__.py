"""All of DreamTraj's learning and evaluation. Importing this package loads neither JAX nor PyTorch."""
