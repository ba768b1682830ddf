# A nightly job that keeps its ledger in the project's package registry. Run it from a schedule,
# and once by hand with the variable ECP_INIT set to true. Set ECP_TOOLS to what pip should
# install, such as git+URL-OF-ECP-TOOLS@REF, and put your logs or traces into logs/ first.
# The state is the file ledger.jsonl and the folder ledger.jsonl.memory.
# For Slack, set the masked variable SLACK_WEBHOOK_URL.
agent-health:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  # Two runs at once would each extend their own copy of the ledger.
  resource_group: agent-health
  variables:
    STATE: $CI_API_V4_URL/projects/$CI_PROJECT_ID/packages/generic/ecp-ledger/1.0.0/state.tar.gz
  before_script:
    - pip install --quiet "$ECP_TOOLS"
  script:
    - |
      registry() { curl --silent --show-error --location --header "JOB-TOKEN: $CI_JOB_TOKEN" "$@" "$STATE"; }
      found=$(registry --output state.tar.gz --write-out '%{http_code}')
      case $found in
        200) tar -xzf state.tar.gz ledger.jsonl ledger.jsonl.memory ;;
        404) ;;  # ecp monitor refuses to go on without a ledger, unless it is told to start one
        *) echo "The registry answered $found."; exit 2 ;;
      esac
      start=--no-init
      if [ "$ECP_INIT" = true ]; then start=--init; fi
      code=0
      ecp monitor logs/ --ledger ledger.jsonl "$start" \
        --also junit=monitor.xml --also html=report.html --also slack=slack.json || code=$?
      if [ -f ledger.jsonl ]; then
        tar -czf state.tar.gz ledger.jsonl ledger.jsonl.memory
        registry --fail --upload-file state.tar.gz
      fi
      touch saved
      exit "$code"
  after_script:
    - |
      if [ ! -f saved ]; then
        echo '{"text": "ecp monitor: failed. The job could not run it, or keep its ledger."}' >slack.json
      fi
      if [ -n "$SLACK_WEBHOOK_URL" ]; then
        [ ! -s slack.json ] || curl -fsS -H 'Content-Type: application/json' --data-binary @slack.json "$SLACK_WEBHOOK_URL"
      fi
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: monitor.xml
