"""Link adaptation: RI and CQI, the scheduler, the outer loop, and the throughput that they deliver."""
