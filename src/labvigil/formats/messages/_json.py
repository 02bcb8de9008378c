"""The syntax of FHIR: JSON and NDJSON to resources."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from labvigil.results.errors import InputError

MOST_NESTING = 8  # of bundles in bundles, and of panels in panels
_USED = {"Observation", "DiagnosticReport", "Specimen", "Patient", "Encounter", "Procedure"}
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as they were written
_GAP, _TYPE = re.compile(r"[\s\ufeff]*"), re.compile("[A-Z][a-z][A-Za-z]*")


def is_fhir(text: str) -> bool:
    return bool(re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"[^"\n]*"\s*:', text))


def items(item: Any, *path: str) -> list[Any]:
    """Everything at the end of a path, through any lists. What is absent or of another shape gives nothing.

    >>> items({"code": {"coding": [{"code": "K"}, {}, {"code": "2823-3"}]}}, "code", "coding", "code")
    ['K', '2823-3']
    """
    if isinstance(item, dict) and path[0] not in item:
        return []
    found = [item]
    for key in path:
        values = [each[key] for each in found if isinstance(each, dict) and key in each]
        if not values:
            return values
        found = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return found


def text(item: Any, *path: str) -> str:
    """The first text at the end of a path, or none."""
    for place, key in enumerate(path):
        if not isinstance(item, dict):
            return ""
        if isinstance(item := item.get(key), list):
            for one in item:
                if found := text(one, *path[place + 1 :]):
                    return found
    return item if isinstance(item, str) else ""


def documents_in(name: str, blocks: Iterable[str]) -> Iterator[Iterator[tuple[str, dict[str, Any]]]]:
    """For each bundle or loose resource, those of its resources that bear on results, with their full URLs."""
    for document in _parsed(name, blocks):
        if not text(document, "resourceType"):
            raise InputError(f'{name}: it is JSON, but not FHIR: an object has no "resourceType".')
        yield _entries(name, document, "", 0)


def contained_in(content: dict[str, Any]) -> list[dict[str, Any]]:
    return [inner for inner in items(content, "contained") if text(inner, "resourceType") in _USED]


def _parsed(name: str, blocks: Iterable[str]) -> Iterator[Any]:
    lines = 0
    try:
        for block in blocks:
            end = 0
            while (start := _GAP.match(block, end).end()) < len(block):  # type: ignore[union-attr]
                document, end = _JSON.raw_decode(block, start)
                yield from document if isinstance(document, list) else [document]
            lines += block.count("\n")
    except json.JSONDecodeError as error:
        line = lines + error.lineno
        raise InputError(f"{name}: line {line} is not valid JSON, or is cut short ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{name}: its JSON is nested more deeply than any FHIR resource.") from None


def _entries(name: str, content: Any, url: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    if (kind := text(content, "resourceType")) in _USED:
        yield url, content
    elif kind == "Bundle":
        if depth == MOST_NESTING:
            raise InputError(f"{name}: bundles are nested more than {MOST_NESTING} deep.")
        for entry in items(content, "entry"):
            for resource in items(entry, "resource"):
                yield from _entries(name, resource, text(entry, "fullUrl"), depth + 1)
    elif content and not _TYPE.fullmatch(kind):  # a misspelt Observation would vanish uncounted
        raise InputError(f'{name}: "{kind[:40]}" is not a resourceType as FHIR spells them, such as "Observation".')
