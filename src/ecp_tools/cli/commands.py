"""Declares the commands. Each loads its code only when it runs, so that none pays for another."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

import ecp_tools
from ecp_tools.cli import options, outputs, settings
from ecp_tools.cli.console import FAILED, PASSED, Console, command, is_setting, is_terminal
from ecp_tools.model import metrics
from ecp_tools.model.actions import DEFAULT_SETTLE
from ecp_tools.model.rules import RULES
from ecp_tools.model.text import printable_json
from ecp_tools.model.times import MILLISECOND, format_duration
from ecp_tools.protocol.schemas import schema_names
from ecp_tools.reports import text


def _or_stdin(paths: Sequence[str]) -> Sequence[str]:
    """Take no path for standard input, unless a person would have to type it."""
    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("name a file or a directory, or pipe records in")
    return paths or ["-"]


@command("ecp import traces/ -o records.jsonl", "import")
@options.paths
@options.traces
@options.output
@options.common()
def import_(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Make records from traces, or Claude Code's or Codex's logs.

    Reads OpenTelemetry traces, and the exports of Langfuse, Tempo, Jaeger and Phoenix. Writes a
    record for each run, score, model call and tool call, with hashes in place of content. It is
    safe to import a file again, since a ledger counts each record once.
    Exits 1 if part of the input is damaged; the rest is still written.
    """
    from ecp_tools.reports import importing

    result = console.run(ecp_tools.import_records, _or_stdin(paths), **arguments)
    console.write(result.lines())
    console.remark(text.finding_lines(result.findings), always=not result.ok)
    console.remark(importing.warnings(result, arguments.get("agent_from")), always=True)
    console.remark(importing.notes(result))
    console.remark([importing.closing_line(result)], always=importing.may_lack_calls(result))
    return PASSED if result.ok else FAILED


@command("ecp validate logs/")
@options.paths
@options.keys
@options.switch(
    "content", "Also check the prompts and answers in an SDK's vault against the records."
)
@options.formats("validate")
@options.common()
def validate(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Check that records and summaries are valid.

    Checks fields, hashes, links and ids, and with --key signatures. It also takes an SDK's proof
    packages, upload batches and anchor receipts. PATH is a file, a folder, a pattern, or - for
    standard input. Exits 1 if it finds an error.
    """
    from ecp_tools.reports.validate import validate_report

    result = console.run(ecp_tools.validate, _or_stdin(paths), **arguments)
    report = validate_report(result, verbose=console.is_verbose)
    format_name, _ = console.destinations[0]
    if console.is_quiet and result.ok and format_name == "text":
        console.write([])
        console.remark_on_omissions(report)
    else:
        console.write_reports(report)
    return console.exit_code(report)


@command("ecp summarize logs/ --ledger ledger.jsonl")
@options.paths
@options.file(
    "--ledger",
    help="Add the summaries to this file. They are then printed only with --format or -o.",
)
@options.keys
@options.switch("check-signatures", "Require signatures by the keys in the settings.")
@options.settle
@options.switch(
    "rebuild", "Where the records contradict the ledger, replace its sessions with what they give."
)
@options.sessions
@options.formats("summarize", default=None)
@options.common()
def summarize(
    console: Console, paths: Sequence[str], check_signatures: bool, **arguments: Any
) -> int:
    """Sum up each session, and keep the summaries in a ledger.

    A session is one conversation. Without --ledger, it prints one summary a line. It does not
    check the links between records, so run `ecp validate` first. Exits 1 if the records
    contradict the ledger.
    """
    from ecp_tools.reports.json import write_json_lines
    from ecp_tools.reports.ledgers import ledger_line, summarize_report

    ledger, (format_name, output) = arguments.get("ledger"), console.destinations[0]
    if not format_name and (click.get_current_context().params["output"] or not ledger):
        console.destinations = [("jsonl", output)]
    if is_setting("keys") and not check_signatures:
        del arguments["keys"]  # they are meant for `validate` and `monitor`
    result = console.run(ecp_tools.summarize, _or_stdin(paths), **arguments)
    report = summarize_report(result, ledger, with_table=format_name == "text")
    if output:
        outputs.require_no_loss(output, write_json_lines(report))
    exit_code = console.finish(report)
    if ledger:
        is_news = result.is_new_ledger or bool(report.warnings)
        console.remark([[ledger_line(ledger, result, report)]], always=is_news)
    return exit_code


@command("ecp drift ledger.jsonl --min-delivery 0.8")
@options.paths
@options.count(
    "--window",
    type=click.IntRange(2),
    help="Judge each agent's last N sessions. By default: 60, or two weeks if that is more; all "
    "with --since.",
)
@click.option("--since", type=options.START, help="The period's start: a date, or an age like 30d.")
@click.option("--until", type=options.END, help="The period's end; a date includes that whole day.")
@options.fraction(
    "--alpha",
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.01,
    metavar="P",
    help="The accepted chance of a false alarm of its test.",
)
@options.min_drop
@click.option(
    "--fleet-correction/--no-fleet-correction",
    default=True,
    help="Apply --alpha to the whole run (the default), or to each agent.",
)
@options.fraction(
    "--max-decline",
    help="Use no statistical test, and fail an agent whose delivery falls by over X a session.",
)
@options.min_success
@options.fraction("--min-delivery", help="Fail an agent whose average delivery is under X.")
@options.max_age
@options.switch("exit-zero", "Exit 0 even if an agent fails a gate.")
@options.sessions
@options.formats("drift")
@options.common(strict="Fail on warnings, and on agents with too little data.")
def drift(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Take one look at whether success or delivery is falling.

    Success is the share of runs that complete, and delivery is 1 minus the failures per call.
    Reads ledgers, records and traces. Exits 1 if an agent is degrading, fails most of its runs, or
    fails a limit that you set. It is meant for one look; for every night, use `ecp monitor`.
    """
    from ecp_tools.reports.drift import drift_report

    arguments |= {"events": settings.events(), "agent_limits": settings.agent_limits()}
    result = console.run(ecp_tools.drift, _or_stdin(paths), **arguments)
    return console.finish(drift_report(replace(result, settings_file=settings.file_name())))


@command("ecp monitor traces/ --ledger ledger.jsonl --init")
@options.optional_paths
@options.file("--ledger", required=True, help="The file that keeps the history.")
@options.switch("init", "Start a new ledger. Use it on the first run only.")
@options.keys
@options.settle
@click.option("--until", type=options.END, help="Judge as of the end of this day.")
@options.min_success
@options.fraction(
    "--min-delivery", help="Fail an agent whose delivery on its latest days is under X."
)
@options.max_age
@click.option(
    "--fail-on",
    multiple=True,
    type=options.METRIC,
    default=metrics.FAIL_ON_BY_DEFAULT,
    help="Fail only on alarms of this metric, such as success, cost or score:NAME. Repeat it "
    f"for more.  [default: all but {', '.join(metrics.SHOWN_WITHOUT_FAILING)}]",
)
@options.switch("exit-zero", "Exit 0 even if the run fails.")
@options.grouping
@options.traces
@options.formats("monitor")
@options.also("monitor")
@click.option(
    "--trace-url",
    type=options.TRACE_URL,
    help="Link the examples to their traces, as in https://tracing.example.com/trace/{trace_id}.",
)
@options.common()
def monitor(
    console: Console, paths: Sequence[str], trace_url: str | None = None, **arguments: Any
) -> int:
    """Every night: keep the traces or logs, and raise alarms.

    Adds the records of logs and traces to the ledger, and compares each agent with its own past.
    An alarm stays open until the agent recovers, or until you accept the change in the settings.
    With no PATH, it only judges the ledger. Exits 1 for an invalid record, a damaged trace, a
    conflict or an open alarm.
    """
    from ecp_tools.reports.monitor import monitor_report

    arguments |= {"events": settings.events(), "agent_limits": settings.agent_limits()}
    arguments["daily_examples"] = any(name == "html" for name, _ in console.destinations)
    result = console.run(ecp_tools.monitor, paths, scores=settings.scores(), **arguments)
    result = replace(result, settings_file=settings.file_name(), trace_url=trace_url)
    return console.finish(monitor_report(result, arguments["ledger"]))


@command("ecp compare logs/ --control model=large --candidate model=small")
@options.paths
@click.option(
    "--control",
    required=True,
    metavar="KEY=VALUE",
    help="What runs now: model=NAME, version=NAME or agent=NAME.",
)
@click.option("--candidate", required=True, metavar="KEY=VALUE", help="What might replace it.")
@click.option(
    "--fail-on",
    multiple=True,
    type=options.COMPARED_METRICS,
    default=metrics.COMPARE_FAILS_ON,
    help=f"The metrics that decide: any of {', '.join(metrics.COMPARED)}, score:NAME.  "
    f"[default: {', '.join(metrics.COMPARE_FAILS_ON)}]",
)
@options.min_drop
@options.fraction(
    "--min-rise",
    type=click.FloatRange(0),
    default=0.1,
    help="The smallest rise in an amount, such as cost, that counts; 0.1 is 10%.",
)
@options.days
@options.switch("exit-zero", "Exit 0 even if the candidate is worse.")
@options.sessions
@options.formats("compare")
@options.common(strict="Refuse an input with warnings or conflicts.")
def compare(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Tell whether a new model, version or agent does worse.

    Reads ledgers, records and traces. Run it on a pull request's tasks, or every night on a
    canary. Exits 1 if the candidate is worse, and 0 if it is better, the same, or still undecided.
    """
    from ecp_tools.reports.compare import compare_report

    arguments |= {"events": settings.events(), "scores": settings.scores()}
    result = console.run(ecp_tools.compare, _or_stdin(paths), **arguments)
    return console.finish(compare_report(replace(result, settings_file=settings.file_name())))


@command("ecp report ledger.jsonl --group-by month,agent --format csv")
@options.paths
@click.option(
    "--group-by",
    multiple=True,
    metavar="KEY,...",
    default=["agent"],
    help="Any of agent, model, tool, version, day, week and month, separated by commas.  "
    "[default: agent]",
)
@options.days
@options.sessions
@options.formats("report")
@options.common(strict="Refuse an input with warnings or conflicts.")
def report(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Add up runs, scores, failures, tokens, cost and latency.

    Reads ledgers, records and traces.
    """
    from ecp_tools.reports.totals import totals_report

    result = console.run(ecp_tools.report, _or_stdin(paths), events=settings.events(), **arguments)
    return console.finish(totals_report(result))


@command("ecp agents ledger.jsonl --reliable --format names")
@options.paths
@options.fraction(
    "--min-delivery", default=0.8, help="The success and delivery that make an agent reliable."
)
@options.count(
    "--window", type=click.IntRange(1), default=10, help="Look at each agent's last N sessions."
)
@options.switch("reliable", "List only the reliable agents.")
@click.option("--max-age", type=options.DURATION, help="Rule out agents not seen for this long.")
@options.sessions
@options.formats("agents")
@options.common()
def agents(console: Console, paths: Sequence[str], **arguments: Any) -> int:
    """Rank agents by their recent success and delivery, best first.

    It marks an agent as degrading if either falls by over 0.05 a session. That is a quick and
    noisy sign, for choosing who gets the next task. `ecp drift` tests whether a fall is real.

    Adaptation is 1 minus the gap between the failure rates of an agent's best and worst model.
    Only models with 30 records count. That formula is this project's own.
    """
    from ecp_tools.reports.totals import agents_report

    result = console.run(ecp_tools.agents, _or_stdin(paths), events=settings.events(), **arguments)
    return console.finish(agents_report(result))


@command("ecp seal ledger.jsonl --signing-key key.pem -o ledger.seal")
@click.argument("ledger", type=options.FILE)
@click.option(
    "--signing-key",
    required=True,
    envvar="ECP_SIGNING_KEY",
    show_envvar=True,
    metavar="KEY.pem",
    help="An Ed25519 private key, as `openssl genpkey -algorithm ed25519` writes it. The variable "
    "may hold its text.",
)
@options.days
@click.option(
    "--settle",
    type=options.DURATION,
    default=format_duration(DEFAULT_SETTLE // MILLISECOND),
    show_default=True,
    help="Leave out sessions that ended this recently, since late records may still come.",
)
@options.output
@options.common()
def seal(console: Console, ledger: str, **arguments: Any) -> int:
    """Sign a period of a ledger, so that any later change shows.

    Writes a signed copy of the period's summaries. `ecp audit --seal` compares the ledger with it.
    """
    from ecp_tools.reports.ledgers import seal_report

    result = console.run(ecp_tools.seal, ledger, **arguments)
    report = seal_report(result)
    console.remark_on_findings(result.findings)
    console.write([result.envelope])
    console.remark([[f"{report.summary}."]], always=result.unsettled > 0)
    console.remark_on_omissions(report, all_of_them=True)
    return PASSED


@command("ecp audit ledger.jsonl logs/")
@click.argument("ledger", type=options.FILE)
@options.optional_paths
@click.option(
    "--since",
    type=options.START,
    help="Audit sessions from this date or age on, and require their records.",
)
@options.file(
    "--seal",
    "seals",
    multiple=True,
    help="Require the ledger to be as this seal has it. Repeat it for more.",
)
@click.option(
    "--seal-key",
    "seal_keys",
    multiple=True,
    type=click.Path(readable=False),
    metavar="PUBLIC.pem",
    help="The public key that must have signed the seals. Repeat it for more.",
)
@options.skip_invalid
@options.traces
@options.formats("audit")
@options.common(strict="Fail on warnings, and on any session that is not verified.")
def audit(console: Console, ledger: str, paths: Sequence[str], **arguments: Any) -> int:
    """Check a ledger against the logs, against seals, or both.

    The logs show a record that was edited or removed after it was summarized. A seal shows a
    change in the ledger itself. Exits 1 if a session is missing or differs, or if nothing could
    be checked.
    """
    from ecp_tools.reports.ledgers import audit_report

    if is_setting("seal_keys") and not arguments["seals"]:
        arguments["seal_keys"] = ()  # a key that the settings pin waits for a seal
    if not (arguments["seals"] or arguments["seal_keys"]):
        paths = _or_stdin(paths)
    result = console.run(partial(ecp_tools.audit, ledger), paths, **arguments)
    return console.finish(audit_report(result))


@command("ecp explain chain-gap")
@click.argument("rule", required=False, type=click.Choice(list(RULES)), metavar="[RULE]")
@options.color
def explain(console: Console, rule: str | None = None) -> int:
    """Say what a rule means and what to do, or list all rules."""
    console.show(text.rule_lines(RULES[rule]) if rule else text.catalogue_lines(RULES.values()))
    return PASSED


def _schemas_starting_with(_context: object, _argument: object, start: str) -> list[str]:
    return [name for name in schema_names() if name.startswith(start)]


@command("ecp schema action-record -o action-record.schema.json")
@click.argument("name", required=False, shell_complete=_schemas_starting_with)
@options.output
def schema(console: Console, name: str | None = None) -> int:
    """Print the JSON Schema of a record or a report, or list them."""
    from ecp_tools.reports.json import dumps

    console.protect()
    names = (each + "\n" for each in schema_names())
    console.write(names if name is None else [dumps(ecp_tools.schema(name))])
    return PASSED


@command("ecp canonical record.json | tr -d '\\n' | sha256sum")
@click.argument("paths", nargs=-1, required=True, type=options.FILE, metavar="PATH...")
def canonical(console: Console, paths: Sequence[str]) -> int:
    """Print the bytes that a record's hash is made of.

    Prints a line for each record; the line break is not hashed. Compare it with what your SDK
    hashes. On a terminal, characters that could control it are shown as escapes.
    """
    from ecp_tools.api.reference import canonical_records

    lines = (each.decode() + "\n" for each in canonical_records(paths))
    console.write(map(printable_json, lines) if is_terminal(sys.stdout) else lines)
    return PASSED


@command('eval "$(ecp completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(console: Console, shell: str) -> int:
    """Print the script for tab completion in a shell."""
    from click.shell_completion import get_completion_class

    root = click.get_current_context().find_root()
    program = "ecp-tools" if root.info_name == "ecp-tools" else "ecp"
    variable = f"_{program.replace('-', '_').upper()}_COMPLETE"
    completer = get_completion_class(shell)
    assert completer
    console.write([completer(root.command, {}, program, variable).source(), "\n"])
    return PASSED


BY_PURPOSE = {
    "Find out whether an agent is getting worse": (monitor, compare, drift),
    "See totals and rankings": (report, agents),
    "Get records, check them and sum them up": (import_, validate, summarize),
    "Show an auditor": (seal, audit),
    "Look things up": (explain, schema, canonical, completion),
}
