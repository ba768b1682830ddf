- id: ecp-validate
  name: ecp validate
  description: Check that Evidence Chain Protocol records and summaries are valid.
  entry: ecp validate
  language: python
  files: (?i)\.(jsonl|ndjson)([._-]\d[\d._-]*)?(\.(gz|zst|xz|bz2))?$
  exclude: (^|/)upload_queue\.jsonl$
  # Chains run across files, so one process must see them all.
  require_serial: true
