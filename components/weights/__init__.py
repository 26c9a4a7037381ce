"""Shipped checkpoints, each beside its recipe and the record of its training."""
