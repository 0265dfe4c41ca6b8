"""Robot episodes: reading them, finding their grasps, and saving those that get a gesture as clips."""
