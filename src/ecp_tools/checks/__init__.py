"""Records, chains and summaries to findings."""
