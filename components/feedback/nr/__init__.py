"""The precoder codebooks of TS 38.214 5.2.2.2 and their reports (TS 38.212 6.3), in NumPy alone."""
