"""From the compiled functions' Python source to shared libraries. Only the build imports this.

`frontend` has Numba turn a function into LLVM's code, and `entries` adds the checks of a call from
Python. `objects` makes machine code of those, `linker` joins that, and `__main__` runs them all.
"""
