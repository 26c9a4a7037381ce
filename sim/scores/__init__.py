"""The metrics, each measured on one chain and one block of users."""
