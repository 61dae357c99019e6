"""A function per ONNX op, which adds the ops that do its work. Importing this fills the table."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
