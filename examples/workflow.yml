# A nightly job that keeps its ledger, the file and its .memory folder, on a branch of its own.
# Start it once by hand, with `init`.
# In your repository, replace `uses: ./` with the place of ecp-tools (OWNER/ecp-tools@REF), and
# put your logs or traces into logs/ before that step. For Slack, set the secret SLACK_WEBHOOK_URL.
name: Agent health

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:
    inputs:
      init:
        description: Start a new ledger
        type: boolean

permissions:
  contents: write

# Two runs at once would each extend their own copy of the ledger.
concurrency: agent-health

jobs:
  monitor:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - name: Fetch the ledger, and fail if it is gone
        id: fetch
        env:
          INIT: ${{ inputs.init }}
        run: |
          git worktree add --quiet --detach state
          if [ "$INIT" = true ]; then
            git -C state switch --quiet --orphan ecp-ledger
          else
            git fetch --quiet --depth=1 origin ecp-ledger:ecp-ledger
            git -C state switch --quiet ecp-ledger
            ls -d state/ledger.jsonl state/ledger.jsonl.memory
          fi
      - uses: ./
        with:
          monitor: true
          init: ${{ inputs.init }}
          paths: logs/
          ledger: state/ledger.jsonl
          html-report: report.html
          slack-message: slack.json
      - name: Save the ledger, even if a gate failed
        id: save
        if: ${{ !cancelled() && steps.fetch.outcome == 'success' }}
        working-directory: state
        run: |
          git add ledger.jsonl ledger.jsonl.memory
          git -c user.name=ecp -c user.email= commit --quiet --allow-empty -m "Update the ledger"
          git push --quiet origin ecp-ledger
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: agent-report
          path: report.html
      - name: Tell Slack what is new
        if: ${{ !cancelled() && env.SLACK_WEBHOOK_URL != '' }}
        env:
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}
          SAVED: ${{ steps.save.outcome }}
        run: |
          if [ "$SAVED" != success ] || [ ! -f report.html ]; then
            echo '{"text": "ecp monitor: failed. The job could not run it, or keep its ledger."}' >slack.json
          fi
          [ ! -s slack.json ] || curl -fsS -H 'Content-Type: application/json' --data-binary @slack.json "$SLACK_WEBHOOK_URL"
