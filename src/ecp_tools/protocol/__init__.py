"""The specification as code: schemas, dialects, canonical JSON, hashes and signatures."""
