#!/usr/bin/env bash
# The body of the GitHub Action. action.yml describes its variables.
# It has no `set -e`, since a failed check must not skip the ledger, the summary or the report.
set -o pipefail

paths=() keys=() settings=() ledger=()
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
worst=0

# Runs a command, and keeps the worst exit code for the end.
attempt() {
  "$@"
  local code=$?
  if ((code > worst)); then worst=$code; fi
  return "$code"
}

refuse() {
  echo "::error::$1"
  exit 2
}

is_set() {
  case $2 in
    true | True | TRUE) return 0 ;;
    false | False | FALSE | "") return 1 ;;
    *) refuse "The input '$1' must be true or false." ;;
  esac
}

read_inputs() {
  local line key=""
  while IFS= read -r line; do
    if [[ $line == *[![:space:]]* ]]; then paths+=("${line%$'\r'}"); fi
  done <<<"$ECP_PATHS"
  while read -r line; do
    key+=${line%$'\r'}
    if [[ $key == *-----BEGIN* && $key != *-----END* ]]; then
      key+=$'\n'
    elif [[ -n $key ]]; then
      keys+=("--key=$key")
      key=""
    fi
  done <<<"$ECP_KEYS"
  if [[ -n $key ]]; then refuse "A PEM key in the input 'keys' has no END line."; fi
  if [[ ${#paths[@]} -eq 0 ]]; then refuse "The input 'paths' must name the logs."; fi
  if [[ -n $ECP_CONFIG ]]; then settings=("--config=$ECP_CONFIG"); fi
  if [[ -n $ECP_LEDGER ]]; then ledger=("--ledger=$ECP_LEDGER"); fi
  page=${ECP_HTML_REPORT/#\~\//$HOME/}
  if [[ -n $page ]]; then mkdir -p -- "$(dirname -- "$page")" || exit 2; fi
}

run_monitor() {
  local options=("--also=markdown=$work/summary.md")
  if [[ -n $page ]]; then options+=("--also=html=$page"); fi
  if [[ -n $ECP_SLACK_MESSAGE ]]; then options+=("--also=slack=$ECP_SLACK_MESSAGE"); fi
  if is_set init "$ECP_INIT"; then options+=(--init); fi
  attempt ecp monitor "${settings[@]}" "${keys[@]}" "${ledger[@]}" "${options[@]}" \
    --format=github --output=- -- "${paths[@]}"
  cat "$work/summary.md" >>"$GITHUB_STEP_SUMMARY"
}

# Adds the last lines of a failed command's output to the job's summary, as text.
tell_failure() {
  echo "::error title=$1 failed::The job's summary and the log of this step say why."
  { printf '### %s failed\n\n' "$1" && tail -n "$2" "$3" | sed 's/^/    /' && echo; } \
    >>"$GITHUB_STEP_SUMMARY"
}

run_drift() {
  local lenient=(--skip-invalid --count-partly)
  attempt ecp validate "${settings[@]}" "${keys[@]}" --format=github --output=- -- "${paths[@]}" \
    >"$work/validate" 2>&1 || tell_failure "ecp validate" 1 "$work/validate"
  # If every record is invalid, nothing is left to count, and that has been reported already.
  if ((worst == 1)); then settings+=(--allow-empty); fi

  # The output is the whole ledger, whether an input or the settings name one, or neither does.
  attempt ecp summarize "${settings[@]}" "${keys[@]}" "${ledger[@]}" "${lenient[@]}" --no-strict \
    --check-signatures --format=jsonl --output="$work/summaries.jsonl" -- "${paths[@]}" \
    2>"$work/summarize" || tell_failure "ecp summarize" 20 "$work/summarize"
  cat "$work/summarize" >&2

  # After a fault the reports read the logs too, and so can say what was left out. Not after a
  # fault in a signature, though: drift checks none, and would count that record.
  local judged=(-- "${ECP_LEDGER:-$work/summaries.jsonl}")
  local forged
  forged=$(grep -cE 'title=(unsigned-record|bad-signature)::' "$work/validate")
  if ((worst > 1 || (worst == 1 && forged == 0))); then
    judged=("${lenient[@]}" -- "${paths[@]}" "${judged[1]}")
  fi
  report() { ecp drift "${settings[@]}" --exit-zero --quiet "$@" "${judged[@]}"; }
  attempt report --format=markdown --output="$work/summary.md"
  cat "$work/summary.md" >>"$GITHUB_STEP_SUMMARY"
  if [[ -n $page ]]; then attempt report --format=html --output="$page"; fi

  # GitHub shows a step's first ten errors, and findings must not crowd out the agents.
  attempt ecp drift "${settings[@]}" --format=github --output=- "${judged[@]}"
  cat "$work/validate"
}

read_inputs
if is_set monitor "$ECP_MONITOR"; then run_monitor; else run_drift; fi
exit "$worst"
