- id: ecp-validate
  name: ecp validate
  description: Check that Evidence Chain Protocol records and summaries are sound.
  entry: ecp validate
  language: python
  files: (?i)\.(jsonl|ndjson)(\.gz)?$
  exclude: (^|/)upload_queue\.jsonl$
  # Chains run across files, so one process must see them all.
  require_serial: true
