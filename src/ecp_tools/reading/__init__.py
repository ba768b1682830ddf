"""Paths to located JSON: discovery, compression, encodings, framing and parsing."""
