"""The classes that fitted models are made of, under names that never change.

They are not for use. They are here so that tools which store a class by its path, as skops does,
never record a private one.
"""

from mercer._records import names


def __getattr__(name: str) -> type:
    if (found := names.class_named(name)) is None:
        raise AttributeError(f"module 'mercer.parts' has no attribute {name!r}")
    return found
