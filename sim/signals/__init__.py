"""CSI-RS, SRS and SSB grids, and the estimates made from them."""
