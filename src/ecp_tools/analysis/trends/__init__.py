"""Turns sessions' figures into slopes, verdicts, causes and behavioural profiles."""
