"""From a table's rows to the patterns that a kernel compares."""

import collections
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler

from mercer._data.frames import as_frame
from mercer._data.patterns import Patterns, as_matrix, dense, is_frame
from mercer._records.record import stored
from mercer._records.storable import Value
from mercer._tables import cells, kinds
from mercer._tables.choices import Choices, Decision
from mercer._tables.columns import QUANTITIES, Column
from mercer._tables.parts import CODE
from mercer.kernels import Kernel, Spectrum, WeightedDegree

# A LIBSVM file with at most this many features that vary is made dense.
_NARROW = 64
# A blend makes it dense in any case, and so has a limit.
_WIDEST_BLEND = 2000


class Coder:
    """Learns from training rows, and then turns any rows into patterns."""

    def learn(self, table: Patterns, choices: Choices) -> "Coder":
        raise NotImplementedError

    def transform(self, table: Patterns, *, vectors: bool, quiet: bool = False) -> Patterns:
        """A matrix if the kernel takes `vectors`, and otherwise a frame with named columns."""
        raise NotImplementedError

    def decisions(self, table: Patterns, choices: Choices) -> list[Decision]:
        raise NotImplementedError

    def shown(self, table: Patterns) -> pd.DataFrame:
        """The used columns of some rows, as a person would read them."""
        raise NotImplementedError

    @property
    def used_names(self) -> list[str]:
        """Those of the columns that it reads, if they have any."""
        return []

    def lost(self, table: Patterns) -> set[str]:
        """The columns that are wholly blank here, though no training cell of theirs was."""
        return set()

    def owners(self) -> tuple[list[str], np.ndarray]:
        """The names of the table's columns, and which of them each feature comes from."""
        raise NotImplementedError

    def string_kernels(self) -> list[Kernel]:
        """One kernel for each column that is not made into numbers."""
        return []

    def is_category(self) -> tuple[bool, ...]:
        """For each feature that is a number, whether it numbers categories."""
        raise NotImplementedError


@dataclass(frozen=True)
class ColumnCoder(Coder, Value):
    """For a table with named columns."""

    columns: list[Column] = stored("list")
    missing: tuple[str, ...] = stored("tuple")

    def _check(self) -> None:
        if not all(isinstance(column, Column) for column in self.columns):
            raise ValueError("a table model's columns are not all columns")

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "dropped"]

    @property
    def used_names(self) -> list[str]:
        return [column.name for column in self.used]

    @property
    def numeric_names(self) -> list[str]:
        return [name for column in self.used for name in column.features]

    def with_dates(self, reading: str) -> "ColumnCoder":
        """For rows whose dates are written in another way than those of the fit."""
        columns = [replace(c, reading=reading) if c.kind == "date" else c for c in self.columns]
        return ColumnCoder(columns, self.missing)

    def learn(self, table: Patterns, choices: Choices) -> "ColumnCoder":
        return ColumnCoder([c.learn(table[c.name], choices) for c in self.columns], self.missing)

    def transform(self, table: Patterns, *, vectors: bool, quiet: bool = False) -> Patterns:
        found_columns = self._found(table)
        numbers, strings = [np.empty((len(found_columns[0]), 0))], {}
        for column, found in zip(self.used, found_columns, strict=True):
            if column.kind in QUANTITIES:
                values = cells.strict_numbers(found, self.missing, column.notation)
                numbers.append(column.quantities(values))
                if not quiet and (far := column.is_far(values)).any():
                    warnings.warn(
                        f"Column {column.name!r} goes far beyond its training values: "
                        f"{cells.where(found, int(far.argmax()))}. The model cannot know what "
                        "happens there, and an interval does not allow for that.",
                        stacklevel=2,
                    )
            elif column.kind == "categorical":
                places = self._places(column, found, quiet)[:, None]
                numbers.append(places if column.parts else places == np.arange(column.encoded))
            else:
                codes, distinct = cells.texts(found)
                tidy = [
                    " ".join(t.split()) * (not cells.is_missing(t, self.missing)) for t in distinct
                ]
                tidy = [text.upper() for text in tidy] if column.kind == "sequence" else tidy
                strings[column.name] = np.array(tidy, object)[codes]
        X = np.column_stack(numbers)
        if vectors:
            return X
        return pd.concat(
            [pd.DataFrame(X, columns=self.numeric_names), pd.DataFrame(strings)], axis=1
        )

    def _found(self, table: Patterns) -> list[pd.Series]:
        """Each used column. A name that differs from another only in case must match exactly."""
        if not is_frame(table := as_frame(table, records=True)):
            raise ValueError("This model needs a table with named columns, such as a DataFrame.")
        alike = collections.Counter(cells.plain(column.name) for column in self.columns)
        return [
            cells.column_of(table, column.name, exactly=alike[cells.plain(column.name)] > 1)
            for column in self.used
        ]

    def lost(self, table: Patterns) -> set[str]:
        pairs = zip(self.used, self._found(table), strict=True)
        complete = [(column, found) for column, found in pairs if not column.has_gaps]
        # The first cell is enough to clear nearly every column.
        suspects = [pair for pair in complete if pair[0].gaps(pair[1][:1], self.missing).all()]
        return {column.name for column, found in suspects if column.gaps(found, self.missing).all()}

    def _places(self, column: Column, found: pd.Series, quiet: bool) -> np.ndarray:
        """Each cell's place among the categories, or -1."""
        codes, distinct = cells.texts(found)
        known = {name: place for place, name in enumerate(column.categories)}
        places = np.array([known.get(cells.category(text, self.missing), -1) for text in distinct])
        unseen = [distinct[code] for code in np.unique(codes) if places[code] < 0]
        if unseen and not quiet:
            warnings.warn(
                f"Column {column.name!r} has {cells.listed(unseen, 5)}, unseen in training and so "
                f"read as none of the known values: {cells.listed(column.categories)}.",
                stacklevel=2,
            )
        return places[codes]

    def decisions(self, table: Patterns, choices: Choices) -> list[Decision]:
        return [column.decision(table[column.name], choices) for column in self.columns]

    def shown(self, table: Patterns) -> pd.DataFrame:
        pairs = zip(self.used, self._found(table), strict=True)
        return cells.written(pd.DataFrame({c.name: own.array for c, own in pairs}))

    def owners(self) -> tuple[list[str], np.ndarray]:
        numbers = [at for at, column in enumerate(self.columns) for _ in column.features]
        strings = [at for at, c in enumerate(self.columns) if c.kind in ("text", "sequence")]
        return [column.name for column in self.columns], np.array(numbers + strings, int)

    def is_category(self) -> tuple[bool, ...]:
        return tuple(CODE in column.parts for column in self.used for _ in column.features)

    def string_kernels(self) -> list[Kernel]:
        def kernel(column: Column) -> Kernel:
            if column.kind == "text":
                return Spectrum(3)
            return WeightedDegree(5) if column.reason == "aligned" else Spectrum(4)

        strings = (column for column in self.used if column.kind in ("text", "sequence"))
        return [kernel(column).normalized().on(column.name) for column in strings]


@dataclass(frozen=True, eq=False)
class SparseCoder(Coder, Value):
    """For LIBSVM's rows. The `used` features are multiplied by `scales`, which keeps the zeros."""

    width: int = stored("int=width")
    used: np.ndarray = stored("index<width[used]")
    scales: np.ndarray = stored("dense[used]")
    #: The file's index of column 0. A model of mercer 0.2 has None, and column j for index j.
    first: int | None = stored("?int", default=None)
    is_dense: bool = stored("bool", default=False)

    def of_file(self, X: Patterns) -> Patterns:
        """The rows as this coder takes them, from those whose column j is the file's index j."""
        if self.first and X[:, :1].count_nonzero():
            raise ValueError("These rows use the index 0, but the fit's were numbered from 1.")
        X = X[:, self.first or 0 :]
        X.resize((X.shape[0], max(X.shape[1], self.width)))
        return X

    def _aligned(self, X: sparse.csr_array) -> sparse.csr_array:
        """X with the fit's numbering of columns, if it has the other one."""
        has_first_column = bool(X[:, :1].count_nonzero())
        if self.first is None and self.used.min(initial=1) > 0:
            if has_first_column or X.shape[1] == self.width - 1:  # As `read_data` numbers them.
                return sparse.hstack([sparse.csr_array((X.shape[0], 1)), X], "csr")
        elif self.first and X.shape[1] == self.width + 1 and not has_first_column:
            raise ValueError(
                f"X has {X.shape[1]:,} columns, of which the first is empty, and the fit had one "
                "less. Index j must be column j - 1, as in mercer.libsvm.read_data."
            )
        return X

    def learn(self, table: Patterns, choices: Choices) -> "SparseCoder":
        used = np.unique(table.indices).astype(np.int64)
        if not len(used):
            raise ValueError("No row has any feature.")
        ends = [dense(end(axis=0)).ravel() for end in (table[:, used].min, table[:, used].max)]
        scales = MinMaxScaler().fit(np.array(ends)).scale_ if choices.scale else np.ones(len(used))
        if choices.blends and len(used) > _WIDEST_BLEND:
            raise ValueError(
                f"A blend learns a width for each feature, and takes up to {_WIDEST_BLEND:,} of "
                f"LIBSVM's, not {len(used):,}. Use --model svm."
            )
        return SparseCoder(table.shape[1], used, scales, choices.source.first_index, choices.blends)

    def transform(self, table: Patterns, *, vectors: bool, quiet: bool = False) -> Patterns:
        if not sparse.issparse(table):
            raise ValueError("This model was fitted to a file in LIBSVM's format, and needs one.")
        X = self._aligned(sparse.csr_array(table, copy=True))
        if not quiet and (strange := np.setdiff1d(X.indices[X.data != 0], self.used)).size:
            listed = cells.listed(strange + (self.first or 0), 5)
            message = f"The features {listed} never occurred in training. They are ignored."
            warnings.warn(message, stacklevel=2)
        X.resize((X.shape[0], self.width))
        X = as_matrix(X[:, self.used] * self.scales)
        return dense(X) if self.is_dense or len(self.used) <= _NARROW else X

    def decisions(self, table: Patterns, choices: Choices) -> list[Decision]:
        said = f"{len(self.used):,} numeric" + ", each divided by its range" * choices.scale
        return [Decision("features", said, "--no-scale")]

    def owners(self) -> tuple[list[str], np.ndarray]:
        return [*map(str, self.used + (self.first or 0))], np.arange(len(self.used))

    def is_category(self) -> tuple[bool, ...]:
        return (False,) * len(self.used)

    def shown(self, table: Patterns) -> pd.DataFrame:
        ends = zip(table.indptr, np.minimum(table.indptr[1:], table.indptr[:-1] + 12), strict=False)
        indices = table.indices + (self.first or 0)
        rows = (zip(indices[a:b], table.data[a:b], strict=True) for a, b in ends)
        lines = [" ".join(f"{index}:{value:g}" for index, value in row) for row in rows]
        return pd.DataFrame({"first features": lines}, dtype=object)


def blank_coder(table: Patterns, choices: Choices) -> Coder:
    """One that knows the kinds of the table's columns, and has yet to `learn`."""
    if is_frame(table):
        return ColumnCoder(kinds.decide(table, choices), choices.missing)
    return SparseCoder(0, np.empty(0, int), np.empty(0))
