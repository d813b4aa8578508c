"""Apply a function to the scans of a manifest, in whichever workers the command uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from raydent.data.input_files import InputDirectory, InputFile, can_be_jaw
from raydent.data.manifest import ManifestEntry
from raydent.parallel import MapFunction

_JAW_COST = 10  # In single-tooth scans.


@dataclass(frozen=True)
class CohortScans:
    """The scans in `directory`. `map_items` must preserve the order of its items."""

    directory: InputDirectory
    map_items: MapFunction

    def estimate_workload(self, entries: Sequence[ManifestEntry]) -> int:
        """Return the cost of `entries` in single-tooth scans."""
        return sum(_JAW_COST if can_be_jaw(self.directory / e.file) else 1 for e in entries)

    def map_entries[R](
        self,
        function: Callable[[InputFile, ManifestEntry], R],
        entries: Sequence[ManifestEntry],
        workload: int | None = None,
    ) -> Iterator[R]:
        """Yield `function(scan, entry)` for `entries`. `workload` may include later calls."""
        items = [(self.directory / entry.file, entry) for entry in entries]
        workload = self.estimate_workload(entries) if workload is None else workload
        return self.map_items(partial(_call_with_arguments, function), items, workload)


def _call_with_arguments[R](function: Callable[..., R], arguments: tuple[object, ...]) -> R:
    return function(*arguments)
