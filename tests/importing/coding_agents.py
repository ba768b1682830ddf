"""Imports the lines of a coding agent, and picks the records of one kind."""

from tests.importing.traces import run_import
from tests.support import loads


def flat(run, kind=None):
    """The records of a kind, each with its `meta` among its other fields. Calls have no kind."""
    assert run.exit_code == 0, run.stderr
    return [each | each["meta"] for each in loads(run.stdout) if each.get("type") == kind]


def calls_of(lines, *options):
    return flat(run_import(lines, *options))


def runs_of(lines):
    return flat(run_import(lines, "--allow-empty"), "run")


def spending_of(lines):
    return flat(run_import(lines), "usage")


def endings(runs):
    return [run.get("reason", run["outcome"]) for run in runs]
