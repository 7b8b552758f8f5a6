"""Speed and quality, measured beside PyTorch. Private: use the commands."""
