"""Training any model on any number of devices and processes: the mesh, the step, the loop and its checkpoints."""
