"""The syntax of FHIR: JSON and NDJSON to resources, and references among them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from labvigil.results.errors import InputError

MOST_NESTING = 8  # of bundles in bundles, and of panels in panels
_USED = {"Observation", "DiagnosticReport", "Specimen", "Patient", "Encounter", "Procedure"}
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as they were written
_GAP = re.compile(r"[\s\ufeff]*")


def is_fhir(text: str) -> bool:
    return bool(re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"[^"\n]*"\s*:', text))


def items(item: Any, *path: str) -> list[Any]:
    """Everything at the end of a path, through any lists. What is absent or of another shape gives nothing.

    >>> items({"code": {"coding": [{"code": "K"}, {}, {"code": "2823-3"}]}}, "code", "coding", "code")
    ['K', '2823-3']
    """
    found = [item]
    for key in path:
        values = [each[key] for each in found if isinstance(each, dict) and key in each]
        if not values:
            return values
        found = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return found


def text(item: Any, *path: str) -> str:
    """The first text at the end of a path, or none."""
    for found in items(item, *path):
        if isinstance(found, str):
            return found
    return ""


@dataclass(frozen=True, eq=False)
class Resource:
    content: dict[str, Any]
    neighbours: dict[str, "Resource"]  # those of its own bundle, by full URL and by type and id
    contained: dict[str, "Resource"]

    @property
    def type(self) -> str:
        return text(self.content, "resourceType")


class Resources:
    """From every file of a run, since a bulk export has a file for each type."""

    def __init__(self) -> None:
        self._anywhere: dict[str, Resource] = {}

    def add(self, name: str, source: str) -> list[Resource]:
        """The file's resources of the types that bear on results."""
        found = []
        for document in _documents(name, source):
            if not text(document, "resourceType"):
                raise InputError(f'{name}: it is JSON, but not FHIR: an object has no "resourceType".')
            neighbours: dict[str, Resource] = {}
            for url, content in _entries(name, document, "", 0):
                resource = Resource(content, neighbours, {})
                keys = filter(None, [url, (own := text(content, "id")) and f"{resource.type}/{own}"])
                neighbours |= dict.fromkeys(keys, resource)
                for inner in items(content, "contained"):
                    if text(inner, "resourceType") in _USED:
                        resource.contained[f"#{text(inner, 'id')}"] = Resource(inner, neighbours, resource.contained)
                found += [resource, *resource.contained.values()]
            self._anywhere |= neighbours
        return found

    def followed(self, resource: Resource, reference: Any) -> Resource | None:
        """What a reference names: in the resource itself, else in its bundle, else in any file."""
        if not (url := text(reference, "reference").partition("/_history/")[0]):
            return None
        short = "/".join(url.split("/")[-2:])
        near = resource.contained.get(url) or resource.neighbours.get(url) or resource.neighbours.get(short)
        return near or self._anywhere.get(url) or self._anywhere.get(short)


def _documents(name: str, source: str) -> Iterator[Any]:
    end = 0
    try:
        while (start := _GAP.match(source, end).end()) < len(source):  # type: ignore[union-attr]
            document, end = _JSON.raw_decode(source, start)
            yield from document if isinstance(document, list) else [document]
    except json.JSONDecodeError as error:
        raise InputError(f"{name}: line {error.lineno} is not valid JSON, or is cut short ({error.msg}).") from None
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
