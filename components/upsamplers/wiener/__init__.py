"""The parts of `ul-wiener` and `wiener-net`: a Wiener filter in each user's own beams, and the prior that it needs."""
