"""Training of learned codecs and upsamplers."""
