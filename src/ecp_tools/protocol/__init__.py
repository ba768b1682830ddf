"""Implements the specification: schemas, dialects, canonical JSON, hashes and signatures."""
