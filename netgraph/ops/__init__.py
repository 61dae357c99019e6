"""Internal: the operators, a file or folder per family. Importing this registers them all."""

import importlib
import pkgutil

from netgraph._collector import collector_paused

with collector_paused():
    for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
        if not _module.name.endswith("_cuda"):  # these import numba.cuda, so `bind_cuda` loads them
            importlib.import_module(_module.name)
