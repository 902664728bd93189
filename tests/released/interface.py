"""Reads what kubepawl says of itself: its help, its policy's schema and its metrics."""

import re
import subprocess
from collections.abc import Iterator
from typing import Any

ARGUMENT = re.compile(r" {2,6}(?:(-\w), )?(--[\w-]+|[<\[][A-Z/]+[>\]])( <\S+>)?(.*)")


def commands(*path: str) -> Iterator[tuple[str, Any]]:
    """Each command under this one, and each argument of each."""
    name = " ".join(("kubepawl", *path))
    text = subprocess.check_output(["kubepawl", *path, "-h"], text=True)
    yield name, {}
    # A long description starts on the line after its flag.
    arguments = [
        found.groups() for line in re.sub(r"\n {8,}", " ", text).splitlines() if (found := ARGUMENT.match(line))
    ]
    position = 0
    for short, flag, value, description in arguments:
        notes = dict(re.findall(r"\[(env|default|possible values): ([^\]]*)\]", description))
        argument = {
            "short": short,
            "takesValue": value is not None,
            "variable": notes.get("env", "").split("=")[0] or None,
            # Other defaults are prose.
            "default": notes["default"] if re.fullmatch(r"[\w/.]+", notes.get("default", "")) else None,
            "choices": notes["possible values"].split(", ") if "possible values" in notes else None,
        }
        position += not flag.startswith("--")
        key = flag if flag.startswith("--") else f"argument {position}"
        if flag != "--help":
            yield f"{name} {key}", {field: value for field, value in argument.items() if value is not None}
    for section in re.findall(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE):
        for command in re.findall(r"^  (\S+)", section, re.MULTILINE):
            if command != "help":
                yield from commands(*path, command)


def schema_keys(root: Any, schema: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each key of a policy, with its types and choices, however the schema divides its definitions."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].split("/")[-1]]
    if path:
        kinds = schema.get("type", [])
        choices = [option["const"] for option in [schema, *schema.get("oneOf", [])] if "const" in option]
        key = {"types": [kinds] if isinstance(kinds, str) else kinds, "choices": choices + schema.get("enum", [])}
        yield path, {field: value for field, value in key.items() if value}
    for name, inner in schema.get("properties", {}).items():
        yield from schema_keys(root, inner, f"{path}.{name}")
    if "items" in schema:
        yield from schema_keys(root, schema["items"], f"{path}[]")


def document_keys(value: Any, path: str = "") -> set[str]:
    """The keys that a policy uses, named as `schema_keys` names them."""
    if isinstance(value, dict):
        return {path}.union(*(document_keys(inner, f"{path}.{name}") for name, inner in value.items()))
    if isinstance(value, list):
        return {path}.union(*(document_keys(inner, f"{path}[]") for inner in value))
    return {path}


def metrics(text: str) -> dict[str, Any]:
    """Each metric's type and series. A histogram's bounds are taken once, and not for each series."""
    found: dict[str, Any] = {}
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            name, kind = line.split()[2:]
            metric = found[name] = {"type": kind}
        elif not line.startswith("#"):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
            field, value = ("bounds", labels["le"]) if "le" in labels else ("series", labels)
            if value not in metric.setdefault(field, []):
                metric[field].append(value)
    for metric in found.values():
        metric.get("series", []).sort(key=str)
    return found
