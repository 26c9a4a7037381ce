"""Scenarios, the runner, and what it writes."""
