"""Run the docs' examples, and write their output into the pages: `python -m scripts.doc_examples`.

A `console` block holds commands. A `toml` or `python` block that begins with a file's name in a
comment is saved for the commands after it. Each page starts in a fresh clone, after `make demo`.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from ecp_tools.cli.main import cli
from scripts.demo import write_traces

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks/README.md"])
BLOCK = re.compile(r"^```(console|toml|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
DEMO_TRACES = "build/demo/traces"


def output_of(command: str) -> str:
    program, *arguments = shlex.split(command)
    if program == "ecp":
        return CliRunner().invoke(cli, arguments, catch_exceptions=False, prog_name="ecp").output
    if program == "python":
        program = sys.executable
    return subprocess.run([program, *arguments], capture_output=True, check=True, text=True).stdout


def run_block(block: re.Match[str]) -> str:
    language, text = block.groups()
    if language == "console":
        commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
        text = "".join(f"$ {command}\n{output_of(command)}" for command in commands)
    elif name := FILE_NAME.match(text):
        Path(name[1]).write_text(text, encoding="utf-8")
    return f"```{language}\n{text}```"


def with_real_output(page: Path) -> str:
    text = page.read_text("utf-8")
    if "```console" not in text:
        return text
    with TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "fixtures", "fixtures")
        if DEMO_TRACES in text:
            write_traces(Path(DEMO_TRACES))
        Path(".git").mkdir()  # ends the search for settings
        return BLOCK.sub(run_block, text)


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(with_real_output(each), encoding="utf-8", newline="\n")
