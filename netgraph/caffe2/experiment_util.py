"""The log that Caffe2's trainers keep."""

import json
import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any


class ExternalLogger:
    """Subclass it to be told of each entry."""

    def set_runtime_args(self, runtime_args: Mapping[str, Any]) -> None:
        pass

    def log(self, log_dict: Mapping[str, Any]) -> None:
        pass


class ModelTrainerLog:
    """Writes `<expname>_<time>.log`: the arguments, then a line of comma-separated values a call."""

    def __init__(
        self, expname: str, runtime_args: Any, external_loggers: Iterable[Any] | None = None
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename, self.headers = f"{self.experiment_id}.log", list[str]()
        self.external_loggers = list(external_loggers or ())
        self._start = self._last = time.time()
        self._last_count = 0
        arguments = dict(runtime_args if isinstance(runtime_args, Mapping) else vars(runtime_args))
        self.logstr(f"# {json.dumps(arguments, default=str)}")
        for logger in self.external_loggers:
            logger.set_runtime_args(arguments | {"experiment_id": self.experiment_id})

    def logstr(self, text: str) -> None:
        with open(self.filename, "a", encoding="utf-8") as file:
            print(text, file=file)
        logging.getLogger("experiment_logger").info(text)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        now = time.time()
        entry = {
            "time_spent": now - self._last,
            "cumulative_time_spent": now - self._start,
            "input_count": input_count,
            "batch_count": batch_count,
            "inputs_per_sec": (input_count - self._last_count) / max(now - self._last, 1e-9),
            **dict(sorted(additional_values.items())),
        }
        self._last, self._last_count = now, input_count
        if not self.headers:
            self.headers = list(entry)
            self.logstr(",".join(self.headers))
        self.logstr(",".join(map(str, entry.values())))
        for logger in self.external_loggers:
            logger.log(entry)
