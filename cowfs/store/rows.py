"""A typed view of a table whose keys are numbers."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from cowfs.store.tables import Table, Tables, key_number, number_key

Row = TypeVar("Row")
encode = msgspec.msgpack.Encoder().encode


class Rows(Generic[Row]):
    def __init__(self, tables: Tables, table: Table, row_type: type[Row]) -> None:
        self._tables = tables
        self._table = table
        self._decode = msgspec.msgpack.Decoder(row_type).decode
        self.last = tables.last_number(table)

    def new_number(self) -> int:
        self.last += 1
        return self.last

    def get(self, number: int) -> Row | None:
        value = self._tables.get(self._table, number_key(number)) if 0 <= number < 1 << 64 else None
        return None if value is None else self._decode(value)

    def __getitem__(self, number: int) -> Row:
        row = self.get(number)
        if row is None:
            raise KeyError(f"the store has no row {number} in {self._table.name.lower()}")
        return row

    def put(self, number: int, row: Row | None) -> None:
        """Write in memory, to be logged with the next change. None deletes."""
        self._tables.put(self._table, number_key(number), None if row is None else encode(row))

    def put_logged(self, number: int, row: Row) -> None:
        self._tables.put_logged(self._table, number_key(number), encode(row))

    def items(self, first: int = 0) -> Iterator[tuple[int, Row]]:
        for key, value in self._tables.scan(self._table, number_key(first)):
            yield key_number(key), self._decode(value)

    def values(self) -> Iterator[Row]:
        return (row for _, row in self.items())
