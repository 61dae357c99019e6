"""A data set of input files, read one at a time."""

import dataclasses
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netgraph._loading.model import Model, listed
from netgraph.cli._inputs.feeding import Fed, InputRequest, read_inputs
from netgraph.errors import FileError, InputError, NetgraphError


def sample_paths(patterns: Sequence[str]) -> list[str]:
    """The files in these folders, or that match these globs, each in name order."""
    paths: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        if os.path.isdir(pattern):
            matches = glob.glob(os.path.join(glob.escape(pattern), "*"))
        else:
            matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not (files := sorted(each for each in matches if not os.path.isdir(each))):
            raise FileError(f"--samples {pattern}: there is no file there.")
        paths += files
    return list(dict.fromkeys(paths))


class Sample(dict[str, Any]):
    """One request: the arrays of a file, by input name."""

    def __init__(self, path: str, values: dict[str, Any], fed: dict[str, Fed]) -> None:
        super().__init__(values)
        self.path, self.fed = path, fed


class Samples:
    """Iterate as often as needed. Only one file is in memory at a time.

    Make it before any sample is fed, since it notes which inputs the model still lacks. A file
    that cannot be read is passed over, and named to `on_error` once.
    """

    def __init__(
        self,
        model: Model,
        patterns: Sequence[str],
        options: InputRequest,
        on_error: Callable[[str], None],
        progress: Callable[[Sequence[str]], Any] = iter,
    ) -> None:
        self.paths = sample_paths(patterns)
        self.refused: dict[str, str] = {}
        """The files that were passed over, each with the reason."""
        self._model, self._options = model, dataclasses.replace(options, random=())
        self._on_error, self._progress = on_error, progress
        self._inputs = model.real_inputs()
        self._given: set[str] | None = None

    def __len__(self) -> int:
        return len(self.paths) - len(self.refused)

    def __iter__(self) -> Iterator[Sample]:
        return self._read_each(self._progress(self.paths))

    def first(self) -> Sample:
        return next(self._read_each(self.paths))

    def refuse(self, path: str, error: NetgraphError) -> None:
        reason = str(error) if path in str(error) else f"{path}: {error}"
        self.refused[path] = reason
        self._on_error(reason)

    def _read_each(self, paths: Sequence[str]) -> Iterator[Sample]:
        for path in paths:
            if path in self.refused:
                continue
            try:
                sample = self._read(path)
            except NetgraphError as error:
                self.refuse(path, error)
            else:
                yield sample
        if not len(self):
            raise FileError(f"None of the {len(self.paths):,} samples could be used.")

    def _read(self, path: str) -> Sample:
        request = dataclasses.replace(self._options, files=(), unnamed_files=[path])
        sample = Sample(path, *read_inputs(self._model, request, self._inputs))
        # What one file gives would otherwise stay in the workspace for the next.
        needed = self._given or set(self._inputs)
        if missing := sorted(needed.difference(sample)):
            raise InputError(f"{path} lacks the input {listed(missing)}.")
        if self._given is not None and (extra := sorted(sample.keys() - needed)):
            raise InputError(f"{path} gives {listed(extra)}, which the first sample does not.")
        self._given = set(sample)
        return sample
