"""`save` and `load`."""

import json
import os
from typing import Any

from mercer._records.record import VERSION
from mercer._runtime.outputs import MODEL, Output
from mercer._store import arrays, values

FORMAT = "mercer"


def save(model: Any, path: str | os.PathLike) -> None:
    """Write an estimator, kernel, expansion, search or table model to a file that holds no code.

    A pipeline of those and scikit-learn's scalers can be saved too. An existing file is replaced
    only if it is a model, and only once the new one is whole. A model that holds a user's function
    or class is refused with a `ValueError`.
    """
    write(model, Output(path, MODEL))


def write(model: object, output: Output) -> None:
    encode = values.Encoder()
    node = encode(model)
    if not (isinstance(node, dict) and "object" in node):
        raise ValueError(f"Expected one of mercer's models, got {type(model).__name__}.")
    document = json.dumps({"format": FORMAT, "version": VERSION, "model": node}, allow_nan=False)
    with output.open() as file:
        arrays.write(file, document.encode(), encode.arrays)


def load(path: str | os.PathLike) -> Any:
    """Read what `save` wrote, in this release or an earlier one.

    Nothing that the file names is imported or run. Any fault in it is a `ValueError`. To
    tell a type checker what the file holds, write `model: SVC = load(path)`.
    """
    return load_with_version(path)[0]


def load_with_version(path: str | os.PathLike) -> tuple[Any, int]:
    """The model, and the version of the format that it was written in."""
    with open(path, "rb") as file:
        try:
            members = arrays.Members(file)
            document = json.loads(members.document())
            if document["format"] != FORMAT or type(document["version"]) is not int:
                raise ValueError("it is of another format")
            if (version := document["version"]) <= VERSION:
                if version < 1 or list(document["model"]) != ["object"]:
                    raise ValueError("it holds no model")
                return values.decode(document["model"], members, version), version
        except Exception as error:  # A damaged file can trip any step of ZIP, JSON or NumPy.
            cause = str(error) if isinstance(error, ValueError) else repr(error)
            if isinstance(error, RecursionError):
                cause = f"it is nested more than {values.DEEPEST} deep"
            fault = f"{path} is not a mercer model file, or is damaged: {cause.rstrip('.'):.300}."
            raise ValueError(fault) from None
    raise ValueError(
        f"{path} has format version {version}, and this mercer reads up to {VERSION}. Upgrade "
        "mercer to open it."
    )
