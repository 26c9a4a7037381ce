"""Upsamplers: from the reported pilots to every subcarrier."""
