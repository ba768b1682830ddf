"""Shows the package's log on standard error, for `--verbose`."""

import logging
import platform
from functools import partial

import click
from click.core import ParameterSource

from ecp_tools.cli import settings
from ecp_tools.model.text import printable
from ecp_tools.version import __version__

_logger = logging.getLogger(__name__)
_ORIGINS = {
    ParameterSource.COMMANDLINE: "the command line",
    ParameterSource.ENVIRONMENT: "the environment",
    ParameterSource.DEFAULT_MAP: "the settings",
}
_MAY_BE_SECRET = ("keys", "seal_keys", "signing_key")


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def start_logging(context: click.Context) -> None:
    """Show the log until the command ends, beginning with the options and where each came from."""
    package, handler = logging.getLogger("ecp_tools"), logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(name)s: %(message)s"))
    context.call_on_close(partial(package.setLevel, package.level))
    context.call_on_close(partial(package.removeHandler, handler))
    package.addHandler(handler)
    package.setLevel(logging.INFO)
    _logger.info("ecp-tools %s on Python %s", __version__, platform.python_version())
    _logger.info("settings file: %s", settings.loaded().path or "none")
    for option in context.command.params:
        name = str(option.name)
        source = context.get_parameter_source(name)
        if isinstance(option, click.Option) and source in _ORIGINS and name in context.params:
            value = "(not shown)" if name in _MAY_BE_SECRET else context.params[name]
            _logger.info("%s is %s, from %s", option.opts[-1], value, _ORIGINS[source])
