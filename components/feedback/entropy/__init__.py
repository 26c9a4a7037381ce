"""`entropy-ev` and `entropy-ad`: transform codecs that fill a given number of bits.

A report becomes beam-delay coefficients (`beam_delay_frames`), which are sent in a fixed order (`scan_order`). Each is
predicted from the earlier ones (`context_model`), rounded to a point near that prediction (`quantizer`, `tree_search`)
and written as bits (`stream`, `arithmetic_coder`). `shared_model` holds what both ends must agree on. Only the UE runs
`encoder`, and only the gNB runs `refiner`. The weights and their losses are in `network`.

Coefficients are measured in steps of the quantiser. A "lane" is one of the few histories that are coded side by side:
a report at the gNB, and one path of a report's search at the UE.
"""
