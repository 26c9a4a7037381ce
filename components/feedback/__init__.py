"""Feedback codecs: what the UE sends, and how the gNB reads it."""
