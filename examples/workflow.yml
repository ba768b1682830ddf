# A nightly check that keeps its ledger between runs. In your own repository, replace `uses: ./`
# with the place of ecp-tools (OWNER/ecp-tools@REF), and fetch your logs before that step.
name: Agent health

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Two runs at once would each extend their own copy of the ledger.
concurrency: agent-health

jobs:
  drift:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          path: |
            ledger.jsonl
            ledger.jsonl.memory
          key: ecp-ledger-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ecp-ledger-
      - uses: ./
        with:
          paths: fixtures/fleet
          ledger: ledger.jsonl
          html-report: report.html
      # A failed gate must not lose the ledger or the report.
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: |
            ledger.jsonl
            ledger.jsonl.memory
          key: ecp-ledger-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: drift-report
          path: report.html
