"""The adaptive downlink: RI and CQI, the gNB's scheduler, outer loop and HARQ, and the throughput that they deliver."""
