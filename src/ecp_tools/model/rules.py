"""Declares the rule catalogue, which feeds the checks, `ecp explain`, SARIF and the docs."""

from enum import StrEnum
from functools import partial
from typing import NamedTuple


class Severity(StrEnum):
    """How much a finding matters: errors fail, warnings fail when strict, notes never do."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Rule(NamedTuple):
    """One thing that can be wrong, why it happens and how to fix it."""

    id: str
    severity: Severity
    cause: str
    remedy: str


RULES: dict[str, Rule] = {}


def _declare(severity: Severity, rule_id: str, cause: str, remedy: str) -> Rule:
    RULES[rule_id] = Rule(rule_id, severity, cause, remedy)
    return RULES[rule_id]


_error = partial(_declare, Severity.ERROR)
_warning = partial(_declare, Severity.WARNING)
_note = partial(_declare, Severity.NOTE)

INVALID_JSON = _error(
    "invalid-json",
    "The text is not JSON. Comments, code fences, trailing commas, NaN and bytes that are not "
    "UTF-8 are the usual reasons.",
    "Fix or remove the text that is not JSON. Any whole records on the same line were read. "
    "--ignore invalid-json accepts such lines.",
)
TRUNCATED_LINE = _error(
    "truncated-line",
    "Only part of a record is there. Its writer was stopped, or the file was cut or copied "
    "while it was being written.",
    "Copy the file again once its writer has finished, or remove the fragment.",
)
DAMAGED_FILE = _error(
    "damaged-file",
    "A compressed file is cut off or corrupt, or is in a format other than gzip, zstd, xz and "
    "bzip2. The records before any damage were read.",
    "Restore the file from its source or a backup, or unpack it as the finding says.",
)
NOT_ECP = _error(
    "not-ecp",
    "A file or a line holds something other than action records and session summaries.",
    "If these are OpenTelemetry traces or the logs of a coding agent, make records of them with "
    "`ecp import`. Otherwise name only the logs, or move other files out of the folder.",
)
WRAPPED_RECORD = _error(
    "wrapped-record",
    "A log shipper, such as Docker or Vector, has put each record into a field of its own JSON.",
    "Run the finding's `jq` command on the file, and give its output to ecp, as a new file or "
    "through a pipe.",
)
DAMAGED_TRACE = _error(
    "damaged-trace",
    "A line, a span or a file of traces could not be read, so any calls in it have no record. "
    "The rest was read. A line may have up to 128 MiB.",
    "Restore the file from its source, or remove the damaged part. To accept the loss, add "
    "--ignore damaged-trace.",
)
LIMIT_EXCEEDED = _error(
    "limit-exceeded",
    "A record is over 1 MiB or nested more than 64 levels deep, so it was not checked. A proof "
    "package, a batch or a vault file may have 256 MiB.",
    "A record holds hashes, not content, so find what wrote this text. If it is a trace or "
    "the log of a coding agent, make records of it with `ecp import`.",
)
DUPLICATE_KEY = _error(
    "duplicate-key",
    "An object has the same key twice. Parsers keep only one value, so the other could hide an "
    "edit.",
    "Restore the record from a trusted copy, or fix the program that wrote it.",
)
SCHEMA_VIOLATION = _error(
    "schema-violation",
    "A field is missing, is in the wrong place, or has the wrong type or form.",
    "Fix the program that wrote it. `ecp schema action-record` prints what each field must hold, "
    "and so do run-record and score-record. With --ignore schema-violation, a record whose fault "
    "is in an optional field, such as its cost, counts without that field.",
)
UNKNOWN_ACTION = _error(
    "unknown-action",
    "The action is none of those in section 6 of the specification, and no SDK writes it.",
    "Record a standard action and put your own name for it in meta, or accept such records "
    "with --ignore unknown-action.",
)
TIMESTAMP_UNIT = _error(
    "timestamp-unit",
    "A time is of a size that suggests seconds, microseconds or nanoseconds.",
    "Write Unix time in milliseconds.",
)
CONFLICTING_ID = _error(
    "conflicting-id",
    "Two different records, or two different summaries, have the same id.",
    "Find out which is the original and remove the other. Pass only the newest copy of a ledger.",
)
HASH_MISMATCH = _error(
    "hash-mismatch",
    "chain.hash does not match the record, which has changed since it was hashed. The Python SDK "
    "also does this when a caller passes record_id.",
    "Restore the record from a trusted copy. If your code passes record_id to the SDK, stop. If "
    "you write an SDK, `ecp canonical FILE` prints the bytes that must be hashed.",
)
CHAIN_GAP = _error(
    "chain-gap",
    "A record links to one that is missing or has lost its chain, although older records of the "
    "chain are in the same log.",
    "Pass the whole store, since a chain can run through other files and agents. If the gap "
    "stays, a record was removed: restore it.",
)
CHAIN_CYCLE = _error(
    "chain-cycle",
    "Following chain.prev from a record leads back to it, which no honest writer can produce.",
    "Restore the records from a trusted copy.",
)
BAD_SIGNATURE = _error(
    "bad-signature",
    "No given key that may sign for the agent made this signature, or the signed hash does not "
    "vouch for the record's content.",
    "Pass the agent's own key, with --key AGENT=KEY if need be. If it is the right key, the "
    "record is not the one that was signed.",
)
UNSIGNED_RECORD = _error(
    "unsigned-record",
    "Keys were given, and an action record or a batch has no signature.",
    "Have the writer sign. The Python SDK does so only when `cryptography` is installed.",
)
SCORE_MISMATCH = _error(
    "score-mismatch",
    "A summary's stated rate is not what its own counts give.",
    "Compute the rate as section 9 of the specification says, or write the summary with "
    "`ecp summarize`.",
)
INCONSISTENT_SUMMARY = _error(
    "inconsistent-summary",
    "A summary's fields contradict each other, or the summary that it follows.",
    "Restore the summary, or write it again with `ecp summarize`.",
)
SESSION_GAP = _error(
    "session-gap",
    "prev_session names no summary of this agent, although older ones are present.",
    "Pass all of the agent's summaries, or restore the one that was removed.",
)
SESSION_FORK = _error(
    "session-fork",
    "Two summaries follow the same one, so the agent has two histories.",
    "Pass only one ledger that has this agent. Give that ledger the logs of all hosts.",
)
SESSION_CYCLE = _error(
    "session-cycle",
    "Following prev_session from a summary leads back to it.",
    "Restore the summaries, or write them again with `ecp summarize`.",
)
CONTENT_MISMATCH = _error(
    "content-mismatch",
    "An input or an output, in a proof package or a vault, is not what its record's hash was "
    "made of.",
    "Do not rely on that content. Restore the vault file, or ask for the package again.",
)
INCONSISTENT_PACKAGE = _error(
    "inconsistent-package",
    "A proof package contradicts itself: in its second copy, its counts, its session or its DID.",
    "The SDK writes no such package, so it was changed. Ask for it again.",
)
MERKLE_MISMATCH = _error(
    "merkle-mismatch",
    "A batch's list of hashes, or a receipt's inclusion proof, does not lead to the stated root.",
    "Restore the file from a trusted copy. If you write batches, follow ruling 22 of the "
    "specification.",
)
INCONSISTENT_BATCH = _error(
    "inconsistent-batch",
    "A batch lists a hash twice, or its counts disagree with its list or with its receipt.",
    "Restore the file from a trusted copy. If you write batches, follow ruling 22 of the "
    "specification.",
)
BATCH_RECORD_CHANGED = _error(
    "batch-record-changed",
    "A record in the logs is not as a batch lists it, so one of the two was changed.",
    "Restore the record from a trusted copy. With --key, the batch's signature shows whether its "
    "hashes are the original ones.",
)
BATCH_RECORD_MISSING = _error(
    "batch-record-missing",
    "A batch lists a record that the logs lack, although they reach further back.",
    "Pass the whole store. If the record is still missing, it was removed, by hand or by "
    "`atlast cleanup`: restore it.",
)
BATCH_UNVERIFIABLE = _warning(
    "batch-unverifiable",
    "A batch lists only some of its records, so its root cannot be computed again. The Python SDK "
    "leaves out those of its transcript scanner.",
    "Pass the whole store, which may hold the others. If the warning stays, the batch's signature "
    "does not vouch for its list.",
)
STUB_ANCHOR = _warning(
    "stub-anchor",
    "A receipt comes from a server in test mode. It says on_chain, but nothing was sent to a "
    "blockchain.",
    "Do not rely on the receipt as evidence. --strict refuses it.",
)
NULL_FIELD = _warning(
    "null-field",
    "An optional field of a summary is null, as generated code tends to write it.",
    "It was read as absent. Have the writer leave it out.",
)
SDK_DIALECT = _warning(
    "sdk-dialect",
    "An official SDK departs from the specification in a known way. The record was read correctly.",
    "Nothing to fix. --ignore sdk-dialect hides this.",
)
UNKNOWN_FLAG = _warning(
    "unknown-flag",
    "A flag is none of those in section 3 of the specification, and no SDK is known to write it. "
    "It affects no score.",
    "Check the spelling: a misspelt failure counts as a success.",
)
UNKNOWN_FIELD = _warning(
    "unknown-field",
    "A top-level field is not in the specification.",
    "Check the spelling. Fields of your own belong in meta.",
)
UNTIED_SCORE = _warning(
    "untied-score",
    "A score names no run, call, trace or session, so it can count for no agent and on no day.",
    "Give it the run_id of the run that it is about. `ecp schema score-record` has the other ways.",
)
SIMILAR_AGENT = _warning(
    "similar-agent",
    "Two agents' names differ only in letter case, outer spaces or Unicode form. Each has a "
    "history of its own, so a change between the two would not show.",
    'Give the agent one name. In the settings, an event with kind = "renamed" joins the two '
    "histories. `validate` and `summarize` read no events, so give them --ignore similar-agent.",
)
DUPLICATE_RECORD = _warning(
    "duplicate-record",
    "The same record or summary appears more than once, as when copies of a log overlap.",
    "Nothing is counted twice. Remove the extra copy if you like.",
)
REPLACED_RECORD = _warning(
    "replaced-record",
    "The input has two versions of a record that its writer may rewrite, as the SDK's transcript "
    "scanner does with a session's newest turn.",
    "Only the later version counts. Remove the older copy of the log if you like.",
)
FUTURE_TIMESTAMP = _warning(
    "future-timestamp",
    "A time is more than a day ahead of this machine's clock. Such a record is left out of "
    "summaries until its time has come, and is no sign that its agent is alive.",
    "Set the clock of the machine that wrote the record, or of this one. If a ledger has counted "
    "the record already, `ecp summarize LOGS --ledger FILE --rebuild` takes it out.",
)
MISSING_RECORDS = _warning(
    "missing-records",
    "The input has the first record of a session in the ledger, but not all of the others. "
    "Usually one host's logs were not given this time.",
    "The ledger still counts them. To prove that none was removed, run `ecp audit` on all logs.",
)
HASH_PARTIAL = _warning(
    "hash-partial",
    "The SDK added one field after hashing, so the hash vouches for everything but that field.",
    "Do not rely on the field as evidence.",
)
HASH_UNVERIFIABLE = _warning(
    "hash-unverifiable",
    "The SDK's transcript scanner, its demo and the Go SDK 0.1.0 write hashes that do not cover "
    "a record's flags, so an edit would not show.",
    "Do not rely on these records as evidence. --strict refuses them.",
)
CHAIN_FORK = _warning(
    "chain-fork",
    "Two records follow the same one. Processes that share a store do this.",
    "Give each process its own store: the removal of a whole branch would not show.",
)
SUMMARY_ID = _warning(
    "summary-id",
    "A summary's id is not derived from its agent and session_start, as ruling 15 of the "
    "specification asks.",
    "Derive it that way, so that every tool gives a session the same id.",
)
SESSION_UNLINKED = _warning(
    "session-unlinked",
    "A summary that is not its agent's first has no prev_session, so time gives the order.",
    "Link summaries, so that a removed one shows. `ecp summarize --ledger` does.",
)
CHAIN_START = _note(
    "chain-start",
    "A chain's oldest record links to one that is not in the input.",
    "This is normal once older logs have been rotated away.",
)
SESSION_START = _note(
    "session-start",
    "An agent's oldest summary links to one that is not in the input.",
    "This is normal once older summaries have been archived.",
)
