"""Run the docs' examples, and write their output into the pages: `python -m scripts.doc_examples`.

A `console` block holds commands. A `toml` block that begins with `# pyproject.toml` is saved for
the commands after it. Each page starts in a fresh copy of the fixtures.
"""

import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from ecp_tools.cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```(console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def output_of(command: str) -> str:
    program, *arguments = shlex.split(command)
    if program == "ecp":
        return CliRunner().invoke(cli, arguments, catch_exceptions=False, prog_name="ecp").output
    return subprocess.run([program, *arguments], capture_output=True, check=True, text=True).stdout


def run_block(block: re.Match[str]) -> str:
    language, text = block.groups()
    if language == "console":
        commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
        text = "".join(f"$ {command}\n{output_of(command)}" for command in commands)
    elif text.startswith("# pyproject.toml"):
        Path("pyproject.toml").write_text(text, encoding="utf-8")
    return f"```{language}\n{text}```"


def with_real_output(page: Path) -> str:
    with TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "fixtures", "fixtures")
        Path(".git").mkdir()  # ends the search for settings
        return BLOCK.sub(run_block, page.read_text("utf-8"))


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(with_real_output(each), encoding="utf-8", newline="\n")
