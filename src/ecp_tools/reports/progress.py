"""Shows a progress bar, but only once a run has proved long."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.5


class ProgressBar(ExitStack):
    """Draws on standard error, and erases itself on exit."""

    def __init__(self, *, color: bool) -> None:
        super().__init__()
        self._color = color
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._progress: Progress | None = None

    def update(self, done: int, total: int | None) -> None:
        """Show that `done` bytes of `total` have been checked."""
        if time.monotonic() >= self._due:
            progress = self._progress = self._progress or self._start()
            label = "Finishing" if done == total else "Checking"
            task = progress.task_ids[0]
            progress.update(task, description=label, completed=done, total=total, refresh=True)

    def _start(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, no_color=not self._color),
            transient=True,
            auto_refresh=False,  # a drawing thread and forked workers do not mix
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("Checking", total=None)
        return self.enter_context(bar)
