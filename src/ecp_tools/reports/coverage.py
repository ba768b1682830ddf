"""Words what a validation did not check, for all formats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import NotChecked
from ecp_tools.model.text import Name, counted, printable, some_names

# For each kind: what is counted, and a sentence with a place for the count.
_WORDS = {
    NotChecked.SUMMARY_SIGNATURES: (
        "summary",
        "who wrote {}. Summaries are not signed, so --key says nothing of them; "
        "`ecp seal` signs them.",
    ),
    NotChecked.PACKAGE_KEYS: (
        "proof package",
        "who made {}. The key inside a package proves nothing by itself; "
        "--key pins one that you trust.",
    ),
    NotChecked.PACKAGE_SELECTION: (
        "proof package",
        "which records were left out of {}. A package is a selection, so gaps are normal.",
    ),
    NotChecked.PACKAGE_CONTENTS: (
        "record",
        "the content of {}, which the package does not include.",
    ),
    NotChecked.BATCH_ROOTS: ("batch", "the Merkle root of {} with an incomplete list of records."),
    NotChecked.BATCH_FIELDS: (
        "batch",
        "the time, latency and scores in {}. A batch's signature covers only its root.",
    ),
    NotChecked.RECORDS_OF_BATCHES: (
        "record",
        "{} that batches list and the input lacks. That is normal for a batch alone, or once old "
        "logs have expired.",
    ),
    NotChecked.UNCHAINED_LEAVES: (
        "listed record",
        "the hash of {} without a chain. Only the id and the flags were compared.",
    ),
    NotChecked.INCLUSION_PROOFS: ("receipt", "the inclusion of {} that came with no proof."),
    NotChecked.ANCHORS: ("anchor", "whether a blockchain holds {}. The chain was not consulted."),
    NotChecked.VAULTS: ("vault", "the content in {} beside the logs. --content checks it."),
    NotChecked.RECORDS_WITHOUT_VAULT_FILE: ("record", "the content of {} with no vault file."),
    NotChecked.VAULT_FILES_WITHOUT_RECORD: ("vault file", "{} whose record is not in the input."),
    NotChecked.CONTENT_FIELDS: (
        "record",
        "the other fields in the content of {}. Hashes cover only the input and the output.",
    ),
}


class Gap(NamedTuple):
    """One kind of thing that was not checked."""

    kind: str
    number: int
    sentence: str


def not_checked(result: ValidationResult, name: Name = printable) -> Iterator[Gap]:
    """Yield a sentence for each kind of thing that the run has not shown."""
    for kind, number in result.not_checked.items():
        if kind == NotChecked.OTHER_FILES:
            yield Gap(kind, number, other_files(result.other_files, name))
        else:
            noun, words = _WORDS[NotChecked(kind)]
            yield Gap(kind, number, "Not checked: " + words.format(counted(number, noun)))


def other_files(paths: Sequence[str], name: Name = printable) -> str:
    """Say which files of the input's folders were not read, and how to have one read."""
    return (
        f"Not read: {counted(len(paths), 'file')} not named like a log "
        f"({some_names(paths, name)}). To read such a file, give its path."
    )
