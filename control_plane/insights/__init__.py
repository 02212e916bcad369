"""Reports from the stored counters: metrics over time, advice, and suspected misroutes."""
