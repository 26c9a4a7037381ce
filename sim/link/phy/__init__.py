"""The physical layer: precoding, DM-RS, QAM, LDPC, the receiver, and the tables that stand in for them."""
