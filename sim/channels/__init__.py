"""Paired uplink and downlink channels: drawn, stored or imported."""
