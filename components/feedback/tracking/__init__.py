"""`entropy-track`: both ends follow the channel on a shared list of atoms, and a report holds only what is new.

An atom is one beam at one delay. A stream is one UE antenna with one polarisation of the panel. Coefficients are
counted in steps of the quantiser. All but `codec.py` works on one user at a time.

Whatever steers the bitstream must come out the same to the last bit at both ends. So it is computed with +, −, ×, ÷
and √ alone, in loops of a fixed order: in `exact.py`, `choices.py`, `atoms.py`, `position_prior.py`,
`points.py`, `features.py`, `forecast.py` and `report.py`. The UE's searches, and the last step from coefficients to a
channel, need no such care.
"""
