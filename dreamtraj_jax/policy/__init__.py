"""Controllers for a gripper: DiVA, which follows a video plan, and one that follows a predicted trajectory."""
