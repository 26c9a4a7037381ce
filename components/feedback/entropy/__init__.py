"""`entropy-ev` and `entropy-ad`: transform codecs that fill a given number of bits.

`frames` turns a report into beam-delay coefficients and `scan` orders them. `context` predicts each from those before
it, with the weights in `network`. `search` picks the points of `rings` that serve best, and `stream` writes and reads
them. `encoder` and `refiner` are what only the UE and only the gNB do.
"""
