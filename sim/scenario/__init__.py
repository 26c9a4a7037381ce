"""Scenarios: their schema, loading, overrides and sweeps."""
