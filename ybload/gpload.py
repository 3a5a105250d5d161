"""A gpload control file, translated to sources and options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ybload.gpload_yaml import Item, Section, read_yaml

# Keys that are listed here and read nowhere concern only gpload's own file server and helper tables.
_TOP = "VERSION DATABASE USER HOST PORT PASSWORD GPLOAD"
_GPLOAD = "INPUT OUTPUT PRELOAD SQL EXTERNAL"
_SOURCE = "FILE LOCAL_HOSTNAME PORT PORT_RANGE SSL CERTIFICATES_PATH"
_INPUT = (
    "SOURCE COLUMNS FORMAT DELIMITER ESCAPE QUOTE NULL_AS NEWLINE HEADER ENCODING FORCE_NOT_NULL "
    "FILL_MISSING_FIELDS ERROR_LIMIT LOG_ERRORS ERROR_TABLE TRANSFORM TRANSFORM_CONFIG MAX_LINE_LENGTH "
    "FULLY_QUALIFIED_DOMAIN_NAME"
)
_OUTPUT = "TABLE MODE MATCH_COLUMNS UPDATE_COLUMNS UPDATE_CONDITION MAPPING"
_PRELOAD = "TRUNCATE REUSE_TABLES FAST_MATCH STAGING_TABLE"

_WRITE_OPS = {"insert": "insert", "update": "update", "merge": "upsert"}
_NEWLINES = {"lf": "\n", "cr": "\r", "crlf": "\r\n"}
_ESCAPE = re.compile(r"\\([tnrbfva'\"\\]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})")


@dataclass(frozen=True)
class Control:
    sources: list[str]
    values: dict[str, Any]
    """Options by their Python names."""
    logs_errors: bool
    """Whether bad rows in a load that succeeds change the exit code."""
    warnings: list[str]


def read_control(path: str, flags: Mapping[str, Any]) -> Control:
    """`flags` are the options from the command line, which win over the file's."""
    top = read_yaml(path).section(_TOP)
    top["VERSION"].choice(["1.0.0.1"])
    job = top["GPLOAD"].required().section(_GPLOAD)
    given = job["INPUT"].required().section(_INPUT, repeatable="SOURCE")
    output = job["OUTPUT"].required().section(_OUTPUT)
    sql = job["SQL"].section("BEFORE AFTER")
    job["EXTERNAL"].section("SCHEMA")
    for transform in (given["TRANSFORM"], given["TRANSFORM_CONFIG"]):
        if transform:
            raise transform.fault("is not supported. Run the transform first, and load what it writes")
    given["SOURCE"].required()
    sources = [
        file for source in given.all("SOURCE") for file in source.section(_SOURCE)["FILE"].required().texts()
    ]
    warnings: list[str] = []
    values = {
        **_connection(top, flags),
        **_dialect(given, warnings),
        **_columns(given, output),
        **_writing(output, job["PRELOAD"].section(_PRELOAD)),
        "before_sql": sql["BEFORE"].text() or None,
        "after_sql": sql["AFTER"].text() or None,
    }
    # Greenplum fails on reaching the limit, and ybload on passing it.
    if limit := given["ERROR_LIMIT"].number():
        values["max_bad_rows"] = limit - 1
    if given["ERROR_TABLE"]:
        warnings.append("ERROR_TABLE is taken as LOG_ERRORS: bad rows go to a .bad file, not to that table")
    logs_errors = given["LOG_ERRORS"].truth() or bool(given["ERROR_TABLE"])
    return Control(sources, {**values, **flags}, logs_errors, warnings)


def _connection(top: Section, flags: Mapping[str, Any]) -> dict[str, Any]:
    # These flags name a whole server, and the file's host must not redirect them to another.
    if "embedded" in flags or "://" in flags.get("dbname", ""):
        return {}
    keys = {"dbname": "DATABASE", "username": "USER", "host": "HOST", "password": "PASSWORD"}
    return {name: top[key].text() or None for name, key in keys.items()} | {"port": top["PORT"].number()}


def _dialect(given: Section, warnings: list[str]) -> dict[str, Any]:
    csv = given["FORMAT"].choice(["text", "csv"]) == "csv"
    quote, null = _character(given["QUOTE"]), given["NULL_AS"].text()
    if quote and not csv:
        warnings.append(
            "QUOTE has no effect on FORMAT text, as in gpload: quote characters are loaded as data"
        )
    if null is None:
        # Kettle gives itself away by an empty QUOTE. It writes NULL as an empty field and does not say so.
        null = "" if csv or quote == "" else r"\N"
    return {
        "format": "csv" if csv else "text",
        "delimiter": _character(given["DELIMITER"]) or ("," if csv else "\t"),
        "quote_char": (quote or None) if csv else None,
        "escape_char": _character(given["ESCAPE"]) or None,
        "linesep": _NEWLINES.get(given["NEWLINE"].choice(_NEWLINES) or ""),
        "nullmarker": null,
        "null_if_empty": "neither" if null else "unquoted",
        "force_not_null": _names(given["FORCE_NOT_NULL"]),
        "encoding": _encoding(given["ENCODING"].text()),
        "parse_header_line": False,
        "num_header_lines": int(given["HEADER"].truth()),
        "on_missing_field": "SUPPLYNULL" if given["FILL_MISSING_FIELDS"].truth() else None,
    }


def _columns(given: Section, output: Section) -> dict[str, Any]:
    fields = [f"{_quoted(_name(each.key))} {each.text() or ''}".strip() for each in given["COLUMNS"].pairs()]
    mapping = [f"{_quoted(_name(each.key))}={each.required().text()}" for each in output["MAPPING"].pairs()]
    return {"field_defs": ", ".join(fields) or None, "set": mapping, "only_set_columns": bool(mapping)}


def _writing(output: Section, preload: Section) -> dict[str, Any]:
    mode = output["MODE"].choice(_WRITE_OPS) or "insert"
    values: dict[str, Any] = {"table": output["TABLE"].required().text(), "write_op": _WRITE_OPS[mode]}
    truncate = preload["TRUNCATE"].truth()
    if mode == "insert":
        return values | {"truncate_before_insert": truncate, "allow_empty": truncate}
    if truncate:
        raise preload["TRUNCATE"].fault(f"needs MODE insert, not {mode}")
    for needed in (output["MATCH_COLUMNS"], output["UPDATE_COLUMNS"]):
        if not needed.texts():
            raise needed.fault(f"must name a column for MODE {mode}")
    return values | {
        "key_field_names": ",".join(map(_quoted, _names(output["MATCH_COLUMNS"]))),
        "update_columns": _names(output["UPDATE_COLUMNS"]),
        "update_condition": output["UPDATE_CONDITION"].text() or None,
    }


def _character(item: Item) -> str | None:
    r"""Also written `\t`, `\x1c`, `\u001c` or `E'\x1c'`."""
    text = item.text()
    if text is None:
        return None
    if text[:2] in ("E'", "e'") and text[2:].endswith("'"):
        text = text[2:-1]
    return text.encode().decode("unicode_escape") if _ESCAPE.fullmatch(text) else text


def _encoding(name: str | None) -> str | None:
    """Python knows most of PostgreSQL's names; these are the others."""
    upper = (name or "").upper()
    others = {"UNICODE": "utf-8", "KOI8": "koi8_r", "KOI8R": "koi8_r", "KOI8U": "koi8_u", "SJIS": "cp932"}
    return f"cp{upper[3:]}" if re.fullmatch(r"WIN\d+", upper) else others.get(upper, name or None)


def _names(item: Item) -> list[str]:
    return [_name(each) for each in item.texts()]


def _name(text: str) -> str:
    """As SQL reads it: exact inside double quotes, else in lower case."""
    quoted = re.fullmatch(r'"(.+)"', text, re.DOTALL)
    return quoted[1].replace('""', '"') if quoted else text.lower()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
