"""The downlink that the feedback serves: precoding, PDSCH and link adaptation."""
