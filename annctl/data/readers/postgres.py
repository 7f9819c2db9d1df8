"""Reads from PostgreSQL through ADBC, which streams a query's result as Arrow batches."""

import datetime
import os
import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_postgresql import dbapi

from annctl.config.postgres_url import PostgresUrl
from annctl.config.sources import QuerySource
from annctl.data.arrow_types import match_regex
from annctl.data.readers.records import build_table_from_arrow
from annctl.data.readers.sql_statement import make_query_error, strip_terminator
from annctl.data.table import ReadOptions, Table
from annctl.errors import UserError, quote_value

_CONNECT_TIMEOUT_SECONDS = 10
_LONG_INTEGER_PATTERN = r"^-?\d{16,}$"  # These may lose precision in float64.
# Types that the driver does not decode, and whose binary format is their text.
_TEXT_TYPES = ("citext", "xml")
_DRIVER_MESSAGE_PREFIXES = re.compile(
    r"^[A-Z_]+: |\[libpq\] |Failed to [\w ]+: |could not begin COPY: |ERROR: +|FATAL: +"
)


def read_postgres(url: PostgresUrl, query: QuerySource, options: ReadOptions) -> Iterator[Table]:
    """Yields the query's rows in chunks, from a read-only transaction that is never committed."""
    try:
        connection = dbapi.connect(
            _add_timeout(url).encode_password().format_url(), autocommit=False
        )
    except dbapi.Error as error:
        hint = "Check the host, port, user and password, and that the server is running."
        raise UserError(f"{query}: cannot connect: {_format_driver_error(error)}.", hint) from error
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            # The driver prepares the statement, for which the server accepts only one.
            # It also wraps it in parentheses, which a trailing semicolon or comment would break.
            cursor.execute(strip_terminator(query.query))
            reader = cursor.fetch_record_batch()
            if not reader.schema.names:
                raise UserError(f"{query}: the query returns no columns.", "Write a SELECT.")
            has_rows = False
            for batch in reader:
                has_rows = True
                yield _convert_batch(pa.table(batch), query, options)
            if not has_rows:
                yield _convert_batch(reader.schema.empty_table(), query, options)
    except (dbapi.Error, OSError, pa.ArrowException) as error:
        raise make_query_error(query, _format_driver_error(error)) from error


def _add_timeout(url: PostgresUrl) -> PostgresUrl:
    """Adds a default `connect_timeout`. libpq has none, and hangs if a host drops packets."""
    if "PGCONNECT_TIMEOUT" in os.environ:
        return url
    # A later occurrence of a parameter overrides an earlier one.
    return replace(url, parameters=(f"connect_timeout={_CONNECT_TIMEOUT_SECONDS}", *url.parameters))


def _format_driver_error(error: Exception) -> str:
    """Returns the first line of the driver's message, without its prefixes."""
    return _DRIVER_MESSAGE_PREFIXES.sub("", str(error).partition("\n")[0]).rstrip(". ")


def _convert_batch(batch: pa.Table, query: QuerySource, options: ReadOptions) -> Table:
    """Converts one result batch, and raises `UserError` for a column of an unsupported type."""
    columns = []
    for field, cells in zip(batch.schema, batch.columns, strict=True):
        decoded = _decode_values(cells.combine_chunks(), field)
        if decoded is None:
            is_array = pa.types.is_list(field.type)
            element = field.type.value_field if is_array else field
            brackets = "[]" if is_array else ""
            cast_type = "numeric" if pa.types.is_int64(element.type) else "text"
            raise UserError(
                f"{query}: annctl cannot read the type {_get_type_name(element)}{brackets} "
                f"of column {quote_value(field.name)}.",
                f"Remove it from the query, or cast it with ::{cast_type}{brackets}.",
            )
        columns.append(decoded)
    return build_table_from_arrow(pa.table(columns, names=batch.column_names), str(query), options)


def _get_type_name(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()


def _decode_values(values: pa.Array, field: pa.Field) -> pa.Array | None:
    """Converts a column, array elements or a composite's attribute; None for an unsupported type.

    Only `field` decides whether a type is supported, because binary values can resemble text.
    """
    arrow_type, type_name = field.type, _get_type_name(field)
    if pa.types.is_list(arrow_type):
        elements = _decode_values(values.values, arrow_type.value_field)
        if elements is None:
            return None
        return pa.ListArray.from_arrays(values.offsets, elements, mask=values.is_null())
    if pa.types.is_struct(arrow_type):
        attributes = list(map(_decode_values, values.flatten(), arrow_type, strict=True))
        if any(attribute is None for attribute in attributes):
            return None
        return pa.StructArray.from_arrays(attributes, arrow_type.names, mask=values.is_null())
    if pa.types.is_int64(arrow_type) and type_name != "int8":
        # `money` is an integer whose scale depends on the server's locale. In an array, a domain
        # over it has only its own name.
        return None
    if pa.types.is_int32(arrow_type) and type_name == "oid":
        return values.view(pa.uint32())
    if pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return _replace_infinity_with_null(values)
    if pa.types.is_interval(arrow_type):
        return pa.array(map(_convert_interval, values.to_pylist()), pa.duration("us"))
    if not isinstance(arrow_type, pa.OpaqueType):
        return values
    storage = values.storage
    if pa.types.is_string(storage.type):  # `numeric`
        has_long_integer = match_regex(storage.drop_null(), _LONG_INTEGER_PATTERN).any()
        return storage if has_long_integer else pc.cast(storage, pa.float64())
    return storage.cast(pa.string()) if type_name in _TEXT_TYPES else None


def _replace_infinity_with_null(timestamps: pa.Array) -> pa.Array:
    """Replaces values outside the years 1 to 9999 with null. 'infinity' arrives as such a value."""
    is_date = pa.types.is_date(timestamps.type)
    earliest = pa.scalar(datetime.date.min if is_date else datetime.datetime.min, timestamps.type)
    latest = pa.scalar(datetime.date.max if is_date else datetime.datetime.max, timestamps.type)
    is_in_range = pc.and_(pc.greater_equal(timestamps, earliest), pc.less_equal(timestamps, latest))
    return pc.if_else(is_in_range, timestamps, None)


def _convert_interval(interval: pa.MonthDayNano | None) -> datetime.timedelta | None:
    """Converts an interval with 30 days per month, as PostgreSQL does to compare intervals."""
    if interval is None:
        return None
    days = 30 * interval.months + interval.days
    return datetime.timedelta(days, microseconds=interval.nanoseconds // 1000)
