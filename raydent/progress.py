"""Progress bars and messages, on standard error."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_message(text: str) -> None:
    """Print `text` as one line on standard error, with control characters escaped."""
    _console.print("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def create_progress_bars() -> Progress:
    """Return a progress display. Each task needs a `note` field, shown after its bar."""
    return Progress(
        TextColumn("{task.description:<22}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=_console,
    )


def track_progress[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items` while showing a progress bar of `total` steps."""
    with create_progress_bars() as progress:
        task = progress.add_task(description, total=total, note="")
        for item in items:
            yield item
            progress.advance(task)
