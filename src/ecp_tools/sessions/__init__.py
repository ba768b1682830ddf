"""Records to sessions: grouping, folding, the ledger and the audit."""
