"""Numbers to slopes, verdicts and causes; behavioural profiles."""
