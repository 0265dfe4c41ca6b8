"""Finding `this` and `there` in the frames of a robot episode."""
