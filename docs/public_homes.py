"""For the site: a class names a public module, but griffe needs the one that defines it."""

import importlib
import inspect
import re
from pathlib import Path

import griffe

import mercer


class TrueHomes(griffe.Extension):
    def __init__(self) -> None:
        root = Path(mercer.__file__).parent
        for path in root.rglob("*.py"):
            if "_runtime" in path.parts:
                continue
            home = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.MULTILINE):
                kind = getattr(importlib.import_module(home), name)
                kind.__module__ = home
                if inspect.isfunction(constructor := vars(kind).get("__init__")):
                    constructor.__module__ = home
