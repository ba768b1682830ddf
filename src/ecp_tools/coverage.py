"""Names what a validation counts beside its findings: what it checked, and what it could not."""

from enum import StrEnum
from typing import TypeAlias


class Checked(StrEnum):
    """Evidence other than records and summaries that a run has checked."""

    PACKAGES = "packages"
    BATCHES = "batches"
    RECEIPTS = "receipts"
    LISTED_RECORDS = "listed_records"
    """Records that a batch lists, and that were compared with the logs."""
    CONTENTS = "contents"
    """Records whose input and output were hashed again."""


class NotChecked(StrEnum):
    """What a passing run has not shown."""

    OTHER_FILES = "other_files"
    SUMMARY_SIGNATURES = "summary_signatures"
    PACKAGE_KEYS = "package_keys"
    PACKAGE_SELECTION = "package_selection"
    PACKAGE_CONTENTS = "package_contents"
    BATCH_ROOTS = "batch_roots"
    BATCH_FIELDS = "batch_fields"
    RECORDS_OF_BATCHES = "records_of_batches"
    UNCHAINED_LEAVES = "unchained_leaves"
    INCLUSION_PROOFS = "inclusion_proofs"
    ANCHORS = "anchors"
    VAULTS = "vaults"
    RECORDS_WITHOUT_VAULT_FILE = "records_without_vault_file"
    VAULT_FILES_WITHOUT_RECORD = "vault_files_without_record"
    CONTENT_FIELDS = "content_fields"


Coverage: TypeAlias = Checked | NotChecked
