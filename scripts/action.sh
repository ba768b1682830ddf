#!/usr/bin/env bash
# The body of the GitHub Action. action.yml describes its variables.
set -eo pipefail

paths=() keys=() settings=()
while IFS= read -r line; do
  if [[ -n $line ]]; then paths+=("$line"); fi
done <<<"$ECP_PATHS"
while IFS= read -r line; do
  if [[ -n $line ]]; then keys+=("--key=$line"); fi
done <<<"$ECP_KEYS"
if [[ -n $ECP_CONFIG ]]; then settings=("--config=$ECP_CONFIG"); fi
if [[ ${#paths[@]} -eq 0 ]]; then
  echo "::error::The input 'paths' must name the logs."
  exit 2
fi

ecp validate "${settings[@]}" "${keys[@]}" --format=github -- "${paths[@]}"

# Summarizing once spares each report from reading the records again.
ledger=${ECP_LEDGER:-$(mktemp -d)/ledger.jsonl}
ecp summarize "${settings[@]}" --ledger="$ledger" --format=jsonl --output=/dev/null -- "${paths[@]}"

report() { ecp drift "${settings[@]}" --exit-zero --quiet "$@" -- "$ledger"; }
report --format=markdown >>"$GITHUB_STEP_SUMMARY"
if [[ -n $ECP_HTML_REPORT ]]; then report --format=html --output="$ECP_HTML_REPORT"; fi
ecp drift "${settings[@]}" --format=github -- "$ledger"
