"""FP16 and INT8 graphs from real images, behind a gate. Private: use the commands."""
