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
from mercer._data.sample import scrambled
from mercer._records.record import stored
from mercer._records.storable import Value
from mercer._runtime.lazy import lazy
from mercer._tables.encode import kinds
from mercer._tables.encode.columns import Column, Encoding, Reason
from mercer._tables.encode.evidence import Targets
from mercer._tables.encode.parts import CODE
from mercer._tables.options import Decision, Options
from mercer._tables.read import cells, quantities
from mercer._tables.read.quantities import QUANTITIES, Kind
from mercer.kernels import Kernel, Spectrum, WeightedDegree

# A LIBSVM file with at most this many features that vary is made dense.
_NARROW = 64
# The raw encoding makes it dense in any case, and so has a limit.
_WIDEST_RAW = 2000
# Up to this many rows, a loop over the cells is quicker than pandas.
_FEW = 20


class Coder:
    """Learns from training rows, and then turns any rows into patterns.

    A table's cells are parsed once. Learning and encoding take any of the parsed rows.
    """

    def parse(self, table: Patterns) -> Patterns:
        raise NotImplementedError

    def learn(self, parsed: Patterns, options: Options, encoding: Encoding) -> "Coder":
        raise NotImplementedError

    def encode(self, parsed: Patterns, *, vectors: bool) -> Patterns:
        """A matrix if the kernel takes `vectors`, and otherwise a frame with named columns."""
        raise NotImplementedError

    def parse_new(self, table: Patterns) -> Patterns:
        """Parse rows that are not those of the fit, and warn of anything that it never showed."""
        raise NotImplementedError

    def of_plain(self, table: Patterns) -> np.ndarray | None:
        """A shortcut to the matrix for a few rows whose cells are all ordinary. Otherwise None.

        pandas takes most of a millisecond for each column, however few the rows are.
        """
        return None

    def fingerprints(self, parsed: Patterns) -> np.ndarray:
        """A hash of each row, which is the same in every process."""
        raise NotImplementedError

    def decisions(self, parsed: Patterns, options: Options, encoding: Encoding) -> list[Decision]:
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

    def is_quantity(self) -> np.ndarray:
        """For each feature that is a number, whether it is the value of a named column."""
        return np.zeros(0, bool)


@dataclass(frozen=True)
class ColumnCoder(Coder, Value):
    """For a table with named columns."""

    columns: list[Column] = stored("list")
    missing: tuple[str, ...] = stored("tuple")

    def _check(self) -> None:
        if not all(isinstance(column, Column) for column in self.columns):
            raise ValueError("a table model's columns are not all columns")

    @lazy
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind != Kind.DROPPED]

    @property
    def used_names(self) -> list[str]:
        return [column.name for column in self.used]

    @property
    def numeric_names(self) -> list[str]:
        return [name for column in self.used for name in column.features]

    def with_dates(self, reading: str) -> "ColumnCoder":
        """For rows whose dates are written in another way than those of the fit."""
        columns = [replace(c, reading=reading) if c.kind == Kind.DATE else c for c in self.columns]
        return ColumnCoder(columns, self.missing)

    def parse(self, table: Patterns) -> pd.DataFrame:
        pairs = zip(self.used, self._found(table), strict=True)
        return pd.DataFrame({c.name: c.parse(found, self.missing) for c, found in pairs})

    def learn(self, parsed: pd.DataFrame, options: Options, encoding: Encoding) -> "ColumnCoder":
        learnt = {c.name: c.learn(parsed[c.name], options, encoding) for c in self.used}
        return ColumnCoder([learnt.get(c.name, c) for c in self.columns], self.missing)

    def encode(self, parsed: pd.DataFrame, *, vectors: bool) -> Patterns:
        encoded = {c.name: c.encode(parsed[c.name], self.missing) for c in self.used}
        strings = {name: own for name, own in encoded.items() if own.ndim == 1}
        numbers = (own for own in encoded.values() if own.ndim == 2)
        X = np.hstack([np.empty((len(parsed), 0)), *numbers])
        if vectors:
            return X
        return pd.concat(
            [pd.DataFrame(X, columns=self.numeric_names), pd.DataFrame(strings)], axis=1
        )

    def of_plain(self, table: Patterns) -> np.ndarray | None:
        if not is_frame(table) or not 0 < len(table) <= _FEW or self.missing:
            return None
        places, rows = {name: at for at, name in enumerate(table.columns.tolist())}, []
        if len(places) < table.shape[1] or any(c.name not in places for c in self.used):
            return None
        for row in table.to_numpy(object).tolist():
            features = [column.of_plain(row[places[column.name]]) for column in self.used]
            if None in features:
                return None
            rows.append([value for own in features for value in own or ()])
        return np.array(rows, float)

    def fingerprints(self, parsed: pd.DataFrame) -> np.ndarray:
        return pd.util.hash_pandas_object(parsed[self.used_names], index=False).to_numpy()

    def without_strings(self) -> "ColumnCoder":
        idle = {c.name: Column(c.name, Kind.DROPPED, Reason.IDLE) for c in self._strings}
        return ColumnCoder([idle.get(c.name, c) for c in self.columns], self.missing)

    @property
    def _strings(self) -> list[Column]:
        return [column for column in self.columns if column.kind in (Kind.TEXT, Kind.SEQUENCE)]

    def parse_new(self, table: Patterns) -> pd.DataFrame:
        parsed = {}
        for column, found in zip(self.used, self._found(table), strict=True):
            parsed[column.name] = own = column.parse(found, self.missing)
            column.warn_of_the_unseen(found, own, self.missing)
        return pd.DataFrame(parsed)

    def _found(self, table: Patterns) -> list[pd.Series]:
        """Each used column. A name that differs from another only in case must match exactly."""
        if not is_frame(table := as_frame(table, records=True)):
            raise ValueError("This model needs a table with named columns, such as a DataFrame.")
        alike = collections.Counter(cells.plain(column.name) for column in self.columns)
        names, columns = self.used_names, [column for _, column in table.items()]
        return [
            columns[at]
            if at is not None and alike[cells.plain(name)] == 1
            else cells.column_of(table, name, exactly=True)
            for name, at in zip(names, cells.places(table.columns, names), strict=True)
        ]

    def lost(self, table: Patterns) -> set[str]:
        def is_blank(column: Column, found: pd.Series) -> bool:
            if column.kind in QUANTITIES:
                values, bad = quantities.numbers(found, self.missing, column.notation)
                return bool((np.isnan(values) & ~bad).all())
            return all(cells.is_missing(text, self.missing) for text in cells.texts(found)[1])

        pairs = zip(self.used, self._found(table), strict=True)
        complete = [(column, found) for column, found in pairs if not column.has_gaps]
        # The first cell is enough to clear nearly every column.
        suspects = [(column, found) for column, found in complete if is_blank(column, found[:1])]
        return {column.name for column, found in suspects if is_blank(column, found)}

    def decisions(self, parsed: Patterns, options: Options, encoding: Encoding) -> list[Decision]:
        return [column.decision(parsed, options, encoding) for column in self.columns]

    def shown(self, table: Patterns) -> pd.DataFrame:
        pairs = zip(self.used, self._found(table), strict=True)
        return cells.written(pd.DataFrame({c.name: own.array for c, own in pairs}))

    def owners(self) -> tuple[list[str], np.ndarray]:
        numbers = [at for at, column in enumerate(self.columns) for _ in column.features]
        strings = [at for at, c in enumerate(self.columns) if c.kind in (Kind.TEXT, Kind.SEQUENCE)]
        return [column.name for column in self.columns], np.array(numbers + strings, int)

    def is_category(self) -> tuple[bool, ...]:
        return tuple(CODE in column.parts for column in self.used for _ in column.features)

    def is_quantity(self) -> np.ndarray:
        return np.array([name == c.name for c in self.used for name in c.features], bool)

    def string_kernels(self) -> list[Kernel]:
        def kernel(column: Column) -> Kernel:
            if column.kind == Kind.TEXT:
                return Spectrum(3)
            return WeightedDegree(5) if column.reason == Reason.ALIGNED else Spectrum(4)

        return [kernel(column).normalized().on(column.name) for column in self._strings]


@dataclass(frozen=True, eq=False)
class SparseCoder(Coder, Value):
    """For LIBSVM's rows. The `used` features are multiplied by `scales`, which keeps the zeros."""

    width: int = stored("int=width")
    used: np.ndarray = stored("index<width[used]")
    scales: np.ndarray = stored("dense[used]")
    #: The file's index of column 0. A model of mercer 0.2 has None, and column j for index j.
    first: int | None = stored("?int", default=None)
    is_dense: bool = stored("bool", default=False)

    def of_file(self, X: sparse.csr_array) -> sparse.csr_array:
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

    def parse(self, table: Patterns) -> sparse.csr_array:
        if not sparse.issparse(table):
            raise ValueError("This model was fitted to a file in LIBSVM's format, and needs one.")
        return sparse.csr_array(table)

    def learn(
        self, parsed: sparse.csr_array, options: Options, encoding: Encoding
    ) -> "SparseCoder":
        used, is_raw = np.unique(parsed.indices).astype(np.int64), encoding == Encoding.RAW
        if not len(used):
            raise ValueError("No row has any feature.")
        ends = [dense(end(axis=0)).ravel() for end in (parsed[:, used].min, parsed[:, used].max)]
        scales = MinMaxScaler().fit(np.array(ends)).scale_ if options.scale else np.ones(len(used))
        if is_raw and len(used) > _WIDEST_RAW:
            raise ValueError(
                f"A blend learns a width for each feature, and takes up to {_WIDEST_RAW:,} of "
                f"LIBSVM's, not {len(used):,}. Use `model='svm'`."
            )
        return SparseCoder(parsed.shape[1], used, scales, options.source.first_index, is_raw)

    def encode(self, parsed: sparse.csr_array, *, vectors: bool) -> Patterns:
        X = parsed.copy()
        X.resize((X.shape[0], self.width))
        X = as_matrix(X[:, self.used] * self.scales)
        return dense(X) if self.is_dense or len(self.used) <= _NARROW else X

    def fingerprints(self, parsed: sparse.csr_array) -> np.ndarray:
        X = parsed.tocoo()
        terms = scrambled(scrambled(X.col.astype(np.uint64)) ^ X.data.astype(float).view(np.uint64))
        sums = np.zeros(X.shape[0], np.uint64)
        np.add.at(sums, X.row[X.data != 0], terms[X.data != 0])
        return sums

    def parse_new(self, table: Patterns) -> sparse.csr_array:
        X = self._aligned(self.parse(table))
        if (strange := np.setdiff1d(X.indices[X.data != 0], self.used)).size:
            listed = cells.listed(strange + (self.first or 0), 5)
            message = f"The features {listed} never occurred in training. They are ignored."
            warnings.warn(message, stacklevel=2)
        return X

    def decisions(self, parsed: Patterns, options: Options, encoding: Encoding) -> list[Decision]:
        scaled = ", each divided by its range" if options.scale else ""
        return [Decision("features", f"{len(self.used):,} numeric{scaled}", "--no-scale")]

    def owners(self) -> tuple[list[str], np.ndarray]:
        return [*map(str, self.used + (self.first or 0))], np.arange(len(self.used))

    def is_category(self) -> tuple[bool, ...]:
        return (False,) * len(self.used)

    def shown(self, table: sparse.csr_array) -> pd.DataFrame:
        ends = zip(table.indptr, np.minimum(table.indptr[1:], table.indptr[:-1] + 12), strict=False)
        indices = table.indices + (self.first or 0)
        rows = (zip(indices[a:b], table.data[a:b], strict=True) for a, b in ends)
        lines = [" ".join(f"{index}:{value:g}" for index, value in row) for row in rows]
        return pd.DataFrame({"first features": lines}, dtype=object)


def blank_coder(table: Patterns, options: Options, targets: Targets | None = None) -> Coder:
    """One that knows the kinds of the table's columns, and has yet to `learn`."""
    if is_frame(table):
        return ColumnCoder(kinds.decide(table, options, targets), options.missing)
    return SparseCoder(0, np.empty(0, int), np.empty(0))
