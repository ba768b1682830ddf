"""Turns numbers into verdicts. Nothing here does any I/O."""
