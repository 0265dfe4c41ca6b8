"""How records and models refer to a backbone's weights."""

POCKET = "pocket"  # The `export.weights` of the backbone in the package.
KINDS = ("wan", "dinov2")  # Any other `export.kind` names a user's own file.
# The export settings that only say where weights lie. A digest says what they are, so these may differ by machine.
LOCATIONS = ("weights", "text_model", "lora_high_noise", "lora_low_noise", "gestures")
