"""A model file, like the monitor's state file, is a zip archive of data with its fingerprint."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from os import PathLike

import numpy as np

from labvigil.checks import CHECKS
from labvigil.drift.watch import Watch
from labvigil.expectation.ensemble import Expectation
from labvigil.model._model import DRIFT, FORMAT, MANIFEST, Manifest, Model, fingerprint
from labvigil.networks import within
from labvigil.results.errors import InputError

_FINGERPRINT = "fingerprint"
_MOST_BYTES = 2**30


def encode_model(model: Model) -> bytes:
    return archived(model.files)


def load_model(path: str | PathLike[str] | io.BytesIO) -> Model:
    """Read a model that `train` wrote. Nothing in the file is run as code."""
    return unarchived(path, "model", MANIFEST, FORMAT, _MOST_BYTES, _restored, "train again")


def archived(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (files | {_FINGERPRINT: fingerprint(files).encode()}).items():
            packing = zipfile.ZIP_STORED if name.endswith(".parquet") else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, packing)  # undated, so that it can be reproduced
    return buffer.getvalue()


def unarchived[Restored](
    path: str | PathLike[str] | io.BytesIO,
    kind: str,
    manifest: str,
    newest: int,
    most_bytes: int,
    restore: Callable[[dict[str, bytes]], Restored],
    remedy: str,
) -> Restored:
    """What `restore` makes of an archive whose `manifest` states a format no later than `newest`."""
    damaged = f"{path}: not a Labvigil {kind}, or a damaged one"
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > most_bytes:
                raise ValueError(f"it is larger than any {kind}")
            files = {name: archive.read(name) for name in archive.namelist()}
        if (version := json.loads(files[manifest])["format"]) > newest:
            raise InputError(
                f"{path}: the {kind} has format {version}, but this Labvigil reads up to {newest}. Upgrade Labvigil."
            )
        if files.pop(_FINGERPRINT).decode() != fingerprint(files):
            raise ValueError("its content does not match its fingerprint")
        return restore(files)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{damaged} ({cause}). Restore it from a backup, or {remedy}.") from error
    except OSError as error:
        raise InputError(f"{path}: the {kind} could not be read: {error.strerror}.") from error


def _restored(files: dict[str, bytes]) -> Model:
    manifest = Manifest.model_validate_json(files[MANIFEST])
    stored = {
        name[:-4]: data.decode() if name.endswith(".txt") else np.load(io.BytesIO(data), allow_pickle=False)
        for name, data in files.items()
        if name != MANIFEST
    }
    checks = {name: CHECKS[name].restore(within(stored, name)) for name in manifest.checks}
    watch = Watch.restore(part) if (part := within(stored, DRIFT)) else None
    model = Model(manifest, Expectation.restore(manifest.scope, within(stored, "expectation")), checks, watch)
    vars(model)["files"] = files  # its id is that of the file, whichever release reads it
    return model
