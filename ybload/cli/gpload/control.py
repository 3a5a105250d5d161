"""A gpload control file, translated to sources and options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ybload.cli.gpload.yaml_items import YamlItem, YamlSection, read_yaml
from ybload.sql import NAME, quote, quote_all, unquote

# Keys that are listed here and read nowhere concern only gpload's own file server and helper tables.
_TOP = "VERSION DATABASE USER HOST PORT PASSWORD GPLOAD"
_GPLOAD = "INPUT OUTPUT PRELOAD SQL EXTERNAL"
_SOURCE = "FILE LOCAL_HOSTNAME PORT PORT_RANGE SSL CERTIFICATES_PATH"
_INPUT = (
    "SOURCE COLUMNS FORMAT DELIMITER ESCAPE QUOTE NULL_AS NEWLINE HEADER ENCODING FORCE_NOT_NULL "
    "FILL_MISSING_FIELDS ERROR_LIMIT LOG_ERRORS ERROR_TABLE TRANSFORM TRANSFORM_CONFIG MAX_LINE_LENGTH "
    "FULLY_QUALIFIED_DOMAIN_NAME ERROR_PERCENT"
)
_OUTPUT = "TABLE MODE MATCH_COLUMNS UPDATE_COLUMNS UPDATE_CONDITION MAPPING"
_PRELOAD = "TRUNCATE REUSE_TABLES FAST_MATCH STAGING_TABLE"

_WRITE_OPS = {"insert": "insert", "update": "update", "merge": "upsert"}
# These are shorthand in CREATE TABLE, and not types that a value can have.
_SERIALS = {
    "smallserial": "int2", "serial2": "int2", "serial": "int4", "serial4": "int4",
    "bigserial": "int8", "serial8": "int8",
}  # fmt: skip


@dataclass(frozen=True)
class ControlFile:
    """The load that a control file describes."""

    sources: list[str]
    values: dict[str, Any]
    """Options by their Python names."""
    logs_errors: bool
    """Whether bad rows in a load that succeeds change the exit code."""
    warnings: list[str]


def read_control(path: str, flags: Mapping[str, Any]) -> ControlFile:
    """Read a control file. `flags` are the options from the command line, which win over the file's."""
    top = read_yaml(path).section(_TOP)
    top["VERSION"].choice(["1.0.0.1"])
    gpload = top["GPLOAD"].required().section(_GPLOAD)
    given = gpload["INPUT"].required().section(_INPUT, repeatable="SOURCE")
    output = gpload["OUTPUT"].required().section(_OUTPUT)
    sql = gpload["SQL"].section("BEFORE AFTER", repeatable="BEFORE AFTER")
    gpload["EXTERNAL"].section("SCHEMA")
    for transform in (given["TRANSFORM"], given["TRANSFORM_CONFIG"]):
        if transform:
            raise transform.error("is not supported. Run the transform first, and load what it writes")
    given["SOURCE"].required()
    sources = [
        file for source in given.all("SOURCE") for file in source.section(_SOURCE)["FILE"].required().texts()
    ]
    warnings: list[str] = []
    values = {
        **_connection(top, flags),
        **_dialect(given, warnings),
        **_columns(given, output),
        **_writing(output, gpload["PRELOAD"].section(_PRELOAD)),
        "before_sql": _statement(sql, "BEFORE"),
        "after_sql": _statement(sql, "AFTER"),
        "gpload_paths": True,
        "like_gpload": True,
    }
    if values["before_sql"]:
        values["allow_empty"] = True  # gpload runs BEFORE whatever the files hold.
    # Greenplum fails on reaching the limit, and ybload on passing it.
    if limit := given["ERROR_LIMIT"].number():
        values["max_bad_rows"] = limit - 1
    if given["ERROR_TABLE"]:
        warnings.append("ERROR_TABLE is taken as LOG_ERRORS: bad rows go to a .bad file, not to that table")
    if given["ERROR_PERCENT"]:
        warnings.append(
            "ERROR_PERCENT has no effect, as in gpload. Use ERROR_LIMIT, or give --max-bad-ratio from 0 to 1"
        )
    logs_errors = given["LOG_ERRORS"].truth() or bool(given["ERROR_TABLE"])
    return ControlFile(sources, {**values, **flags}, logs_errors, warnings)


def _connection(top: YamlSection, flags: Mapping[str, Any]) -> dict[str, Any]:
    # These flags name a whole server, and the file's host must not redirect them to another.
    if "embedded" in flags or "://" in flags.get("dbname", ""):
        return {}
    keys = {"dbname": "DATABASE", "username": "USER", "host": "HOST", "password": "PASSWORD"}
    return {name: top[key].text() or None for name, key in keys.items()} | {"port": top["PORT"].number()}


def _statement(sql: YamlSection, key: str) -> str | None:
    statements = [item for item in sql.all(key) if item]
    if len(statements) > 1:
        raise statements[1].error(
            "is given twice. gpload's manual says that each one runs, but gpload runs only the first. "
            f"Put all that should run in one {key}, with semicolons between"
        )
    return (statements[0].text() or None) if statements else None


def _dialect(given: YamlSection, warnings: list[str]) -> dict[str, Any]:
    csv = given["FORMAT"].choice(["text", "csv"]) == "csv"
    quoting, null = _character(given["QUOTE"]), given["NULL_AS"].text()
    if quoting and not csv:
        warnings.append(
            "QUOTE has no effect on FORMAT text, as in gpload: quote characters are loaded as data"
        )
    if null is None:
        # An empty QUOTE marks a file written by Kettle. It writes NULL as an empty field without saying so.
        null = "" if csv or quoting == "" else r"\N"
    return {
        "format": "csv" if csv else "text",
        "delimiter": _character(given["DELIMITER"]) or ("," if csv else "\t"),
        "quote_char": (quoting or None) if csv else None,
        "escape_char": _character(given["ESCAPE"]) or None,
        "linesep": given["NEWLINE"].choice(["lf", "cr", "crlf"]),
        "nullmarker": null,
        "null_if_empty": "neither" if null else "unquoted",
        "force_not_null": _names(given["FORCE_NOT_NULL"]),
        "encoding": given["ENCODING"].text() or None,
        "quotes_anywhere": csv,
        "parse_header_line": False,
        "num_header_lines": int(given["HEADER"].truth()),
        "on_missing_field": "SUPPLYNULL" if given["FILL_MISSING_FIELDS"].truth() else None,
    }


def _columns(given: YamlSection, output: YamlSection) -> dict[str, Any]:
    fields = [f"{quote(_name(field.key))} {_type(field)}".strip() for field in given["COLUMNS"].pairs()]
    mapping = [f"{quote(_name(item.key))}={item.required().text()}" for item in output["MAPPING"].pairs()]
    return {
        "field_defs": ", ".join(fields) or None,
        "set": mapping,
        "only_set_columns": bool(mapping),
        "skip_serials": not fields,
    }


def _type(field: YamlItem) -> str:
    declared = field.text() or ""
    return _SERIALS.get(declared.lower(), declared)


def _writing(output: YamlSection, preload: YamlSection) -> dict[str, Any]:
    mode = output["MODE"].choice(_WRITE_OPS) or "insert"
    values: dict[str, Any] = {"table": output["TABLE"].required().text(), "write_op": _WRITE_OPS[mode]}
    truncate = preload["TRUNCATE"].truth()
    if mode == "insert":
        return values | {"truncate_before_insert": truncate, "allow_empty": truncate}
    if truncate:
        raise preload["TRUNCATE"].error(f"needs MODE insert, not {mode}")
    for needed in (output["MATCH_COLUMNS"], output["UPDATE_COLUMNS"]):
        if not needed.texts():
            raise needed.error(f"must name a column for MODE {mode}")
    return values | {
        "key_field_names": quote_all(_names(output["MATCH_COLUMNS"])),
        "update_columns": _names(output["UPDATE_COLUMNS"]),
        "update_condition": output["UPDATE_CONDITION"].text() or None,
    }


def _character(item: YamlItem) -> str | None:
    r"""The value without the `E'...'` that may surround it. The options read escapes such as `\x1c`."""
    text = item.text()
    wrapped = re.fullmatch(r"[Ee]'(.+)'", text or "", re.DOTALL)
    return wrapped[1].replace(r"\'", "'") if wrapped else text


def _names(item: YamlItem) -> list[str]:
    return [_name(text) for text in item.texts()]


def _name(text: str) -> str:
    """A column name as SQL reads it, except that a name with blanks needs no quotes."""
    return unquote(text) if re.fullmatch(NAME, text) else text
