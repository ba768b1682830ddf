name: ecp-tools
description: Validate Evidence Chain Protocol logs, and fail if an AI agent is getting worse.
branding:
  icon: activity
  color: blue

inputs:
  paths:
    description: The logs, as files, folders or patterns, one a line. With `monitor`, traces too.
    required: true
  monitor:
    description: >-
      Set to true to run `ecp monitor`, which keeps alarms open from night to night and needs a
      ledger. Otherwise the action runs `ecp validate`, `ecp summarize` and `ecp drift`.
    default: "false"
  init:
    description: With `monitor`, set to true on the first run only, to start the ledger.
    default: "false"
  ledger:
    description: >-
      The history to update and to judge, unless the settings name it. Keep the file, and the
      folder FILE.memory beside it, between runs.
    default: ""
  keys:
    description: Public keys that must have signed the records, each on a line or as a block of PEM.
    default: ""
  config:
    description: A settings file for all other options. By default, pyproject.toml is used.
    default: ""
  html-report:
    description: Where to write the HTML report, if one is wanted.
    default: ""
  slack-message:
    description: >-
      With `monitor`, where to write the payload for an incoming webhook of Slack. The file is
      there only if there is something to tell. A later step posts it.
    default: ""
  python-version:
    description: The Python that runs the tool, 3.11 or later. The job's own is left as it is.
    default: "3.12"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install ecp-tools
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/ecp-tools"
        "$RUNNER_TEMP/ecp-tools/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check the logs and judge the agents
      shell: bash
      # Inputs reach the shell only as variables, so none can be taken for code.
      env:
        ECP_PATHS: ${{ inputs.paths }}
        ECP_MONITOR: ${{ inputs.monitor }}
        ECP_INIT: ${{ inputs.init }}
        ECP_LEDGER: ${{ inputs.ledger }}
        ECP_KEYS: ${{ inputs.keys }}
        ECP_CONFIG: ${{ inputs.config }}
        ECP_HTML_REPORT: ${{ inputs.html-report }}
        ECP_SLACK_MESSAGE: ${{ inputs.slack-message }}
      run: PATH="$RUNNER_TEMP/ecp-tools/bin:$PATH" bash "$GITHUB_ACTION_PATH/scripts/action.sh"
