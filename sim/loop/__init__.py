"""The feedback loop: from a sounding to what the gNB knows."""
