"""PyTorch reference models and the subject index. Private: use the commands."""
