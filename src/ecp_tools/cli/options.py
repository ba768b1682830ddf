"""Defines the options that several commands share."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias, get_args
from urllib.parse import quote

import click

from ecp_tools.cli.settings import load_settings
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.findings import DEFAULT_MAX_FINDINGS
from ecp_tools.model.metrics import parse_compared, parse_metric
from ecp_tools.model.rules import RULES
from ecp_tools.model.times import DAY_MS, parse_duration, parse_moment, to_milliseconds
from ecp_tools.protocol.sessions import By
from ecp_tools.reading.files import user_path
from ecp_tools.reports.formats import formats_of
from ecp_tools.reports.report import TRACE_ID
from ecp_tools.version import __version__

Decorator: TypeAlias = Callable[[Any], Any]


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InvalidValueError as error:
            if ctx and ctx.resilient_parsing:  # one bad value must not hide the option's others
                return None
            self.fail(str(error), param, ctx)


class _UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = _Parsed(self.name, user_path).convert(value, param, ctx)
        return path and super().convert(path, param, ctx)


def _parse_trace_url(text: str) -> str:
    """Check an address, and encode whatever could end it within a link."""
    start = re.match(r"(?i)https?://[^/?#\\{}\s|<>()`]+(?=[/?#])", text)
    if not (start and TRACE_ID in text and text.isprintable()):
        raise InvalidValueError(
            f"{text!r} must begin with http:// or https://, and have {TRACE_ID} after the host, as "
            f"in https://tracing.example.com/trace/{TRACE_ID}"
        )
    parts = text[start.end() :].split(TRACE_ID)
    return start[0] + TRACE_ID.join(quote(part, safe="%/:?#@!$&+,;=") for part in parts)


TRACE_URL = _Parsed("URL", _parse_trace_url)
DURATION = _Parsed("duration", parse_duration)
START = _Parsed("when", parse_moment)
END = _Parsed("when", lambda text: parse_moment(text, whole_day=True))
METRIC = _Parsed("metric", parse_metric)
COMPARED_METRICS = _Parsed("METRIC,...", lambda text: ",".join(parse_compared([text])))
FILE = _UserPath(allow_dash=True, readable=False)

# Each declares an option that takes such a value.
file = partial(click.option, type=FILE, metavar="FILE")
count = partial(click.option, metavar="N", show_default=True)
fraction = partial(click.option, type=click.FloatRange(0, 1), metavar="X", show_default=True)


def _all_of(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def switch(name: str, meaning: str) -> Decorator:
    """Declare a flag and its `--no-` opposite, so that the command line can undo a setting."""
    return click.option(f"--{name}/--no-{name}", help=meaning)


def formats(command: str, default: str | None = "text") -> Decorator:
    """Declare `--format` and `--output`."""
    choices = click.Choice(formats_of(command))
    meaning = f"The form of the report.  [default: {default or 'jsonl'}]"
    option = click.option("--format", "format_name", type=choices, default=default, help=meaning)
    return _all_of(option, output)


def also(command: str) -> Decorator:
    """Declare `--also`, whose values become pairs of a format and a file."""
    names = formats_of(command)

    def parse(text: str) -> tuple[str, str]:
        name, _, file = text.partition("=")
        if name.lower() not in names or not file:
            raise InvalidValueError(f"{text!r} is not FORMAT=FILE with one of {', '.join(names)}")
        return name.lower(), user_path(file)

    return click.option(
        "--also",
        multiple=True,
        type=_Parsed("FORMAT=FILE", parse),
        help="Write the report in this format to this file too. Repeat it for more.",
    )


paths = click.argument("paths", nargs=-1, type=FILE, metavar="PATH...")
optional_paths = click.argument("paths", nargs=-1, type=FILE, metavar="[PATH]...")
version = click.version_option(__version__, message="ecp-tools %(version)s")
color = click.option(
    "--color",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="When to use colour; auto respects NO_COLOR.",
)
output = file("-o", "--output", help="Write to FILE, and not to standard output.")
settle = click.option(
    "--settle",
    type=DURATION,
    help="Keep the row of each record only this long, to save space. By default all are kept.",
)
traces = _all_of(
    click.option("--agent-name", metavar="NAME", help="Give every call in a trace this agent."),
    click.option(
        "--agent-from",
        metavar="KEY",
        help="Take a trace's agent from this attribute, or with cwd from the project's folder.",
    ),
    click.option(
        "--estimate-cost/--no-estimate-cost",
        default=None,
        help="Price the calls in traces that state no cost. Needs genai-prices.",
    ),
)
skip_invalid = switch("skip-invalid", "Leave out records with errors, instead of stopping.")
keys = click.option(
    "--key",
    "keys",
    multiple=True,
    type=click.Path(readable=False),
    metavar="[AGENT=]KEY",
    help="Require signatures by this key: an identity.json, a PEM public key or hex.",
)
max_age = click.option("--max-age", type=DURATION, help="Fail an agent not seen for this long.")
min_success = fraction(
    "--min-success", help="Fail an agent if under X of its runs completed on its latest days."
)
min_drop = fraction(
    "--min-drop", default=0.03, help="The smallest fall in success or delivery that counts."
)


def _remark_on_time_of_day(_context: object, option: click.Parameter, value: object) -> object:
    if isinstance(value, datetime) and to_milliseconds(value) % DAY_MS not in (0, DAY_MS - 1):
        click.echo(f"--{option.name} selects whole UTC days, so its time is not used.", err=True)
    return value


_day = partial(click.option, callback=_remark_on_time_of_day)
days = _all_of(
    _day("--since", type=START, help="The first UTC day: a date, or an age like 30d."),
    _day("--until", type=END, help="The last UTC day, which is included."),
)

grouping = _all_of(
    click.option(
        "--by",
        type=click.Choice(get_args(By)),
        help="Group records by session id (the default), by pauses alone, or by UTC day.",
    ),
    click.option(
        "--idle-gap", type=DURATION, help="The pause that ends a session.  [default: 30m]"
    ),
    click.option("--agent", "agents", multiple=True, metavar="NAME", help="Only this agent."),
    click.option(
        "--exclude-flag",
        "exclude_flags",
        multiple=True,
        metavar="FLAG",
        help="Leave out records with this flag, such as heartbeat.",
    ),
)
_count_partly = switch(
    "count-partly", "With --skip-invalid, keep a record whose only errors are in optional fields."
)
sessions = _all_of(grouping, traces, skip_invalid, _count_partly)


def common(strict: str = "Fail on warnings too.") -> Decorator:
    """Declare the options of every command that reads logs."""
    return _all_of(
        switch("strict", strict),
        click.option(
            "--ignore",
            multiple=True,
            type=click.Choice(list(RULES)),
            metavar="RULE",
            help="Do not report this rule. `ecp explain` lists the rules.",
        ),
        count(
            "--max-findings",
            type=click.IntRange(0),
            default=DEFAULT_MAX_FINDINGS,
            help="How many errors or warnings to show for each rule; 0 for all.",
        ),
        switch("allow-empty", "Accept an input that holds nothing."),
        count(
            "-j",
            "--jobs",
            type=click.IntRange(1),
            help="Processes for a large input; all cores by default.",
        ),
        click.option("-q", "--quiet/--no-quiet", help="Print no progress and no remarks."),
        click.option(
            "-v",
            "--verbose/--no-verbose",
            help="Log which files, settings and code paths the run uses.",
        ),
        color,
        click.option(
            "--config",
            type=_UserPath(),
            metavar="FILE",
            is_eager=True,
            expose_value=False,
            callback=load_settings,
            help="Take settings from FILE instead of pyproject.toml.",
        ),
        version,
    )
