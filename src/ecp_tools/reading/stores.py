"""Knows the layout of an SDK's store: where its logs, its upload queue and its vaults are."""

from pathlib import Path

from ecp_tools.reading.file_kinds import is_left_alone, mentions_json_lines

UPLOAD_QUEUE = "upload_queue.jsonl"
_LOG_FOLDERS = ("records", "agents")
_PLAINTEXT_FOLDERS = ("vault", "local")


def is_store(folder: Path) -> bool:
    """Say whether a folder, whose path is resolved, is an SDK's store."""
    has_marker = any((folder / name).is_file() for name in ("identity.json", "index.json"))
    return folder.name == ".ecp" or (has_marker and (folder / "records").is_dir())


def log_folders(store: Path) -> list[Path]:
    """Return the folders of a store that hold records."""
    return [store / name for name in _LOG_FOLDERS if (store / name).is_dir()]


def stray_logs(store: Path) -> list[Path]:
    """Return the files of JSON Lines that lie in a store, but outside its folders of records."""
    known = (*_LOG_FOLDERS, *_PLAINTEXT_FOLDERS, UPLOAD_QUEUE)
    others = [entry for entry in sorted(store.iterdir()) if entry.name not in known]
    files = [each for entry in others for each in (entry, *sorted(entry.glob("*")))]
    return [each for each in files if mentions_json_lines(each.name) and not is_left_alone(each)]


def holds_plaintext(folder: Path) -> bool:
    """Say whether a folder, whose path is resolved, is where a store keeps prompts and answers."""
    owner = folder.parent
    return folder.name in _PLAINTEXT_FOLDERS and (
        is_store(owner) or (owner.parent.name == "agents" and is_store(owner.parent.parent))
    )


def vaults_beside(log_folder: Path) -> list[Path]:
    """Return the vaults in which the SDK keeps the content of a folder's records."""
    if log_folder.resolve().name != "records":
        return [log_folder / "vault"] if (log_folder / "vault").is_dir() else []
    store = log_folder.parent if log_folder.name == "records" else log_folder.resolve().parent
    return [
        each for each in (store / "vault", *sorted(store.glob("agents/*/vault"))) if each.is_dir()
    ]
