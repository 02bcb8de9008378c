"""A model file is a zip archive of the model's data, with its fingerprint."""

import io
import json
import zipfile
import zlib
from os import PathLike

import numpy as np

from labvigil.checks import CHECKS
from labvigil.expectation.ensemble import Expectation
from labvigil.model._model import FORMAT, MANIFEST, Manifest, Model, fingerprint
from labvigil.networks import within
from labvigil.results.errors import InputError

_FINGERPRINT = "fingerprint"
_MOST_BYTES = 2**30


def encode_model(model: Model) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (model.files | {_FINGERPRINT: model.id.encode()}).items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # undated, so that it can be reproduced
    return buffer.getvalue()


def load_model(path: "str | PathLike[str]") -> Model:
    """Read a model that `train` wrote. Nothing in the file is run as code."""
    damaged = f"{path}: not a Labvigil model, or a damaged one"
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
                raise ValueError("it is larger than any model")
            files = {name: archive.read(name) for name in archive.namelist()}
        if (version := json.loads(files[MANIFEST])["format"]) > FORMAT:
            raise InputError(
                f"{path}: the model has format {version}, but this Labvigil reads up to {FORMAT}. Upgrade Labvigil."
            )
        if files.pop(_FINGERPRINT).decode() != fingerprint(files):
            raise ValueError("its content does not match its fingerprint")
        return _restored(files)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{damaged} ({cause}). Restore it from a backup, or train again.") from error
    except OSError as error:
        raise InputError(f"{path}: the model could not be read: {error.strerror}.") from error


def _restored(files: dict[str, bytes]) -> Model:
    manifest = Manifest.model_validate_json(files[MANIFEST])
    stored = {
        name[:-4]: data.decode() if name.endswith(".txt") else np.load(io.BytesIO(data), allow_pickle=False)
        for name, data in files.items()
        if name != MANIFEST
    }
    checks = {name: CHECKS[name].restore(within(stored, name)) for name in manifest.checks}
    model = Model(manifest, Expectation.restore(manifest.scope, within(stored, "expectation")), checks)
    vars(model)["files"] = files  # its id is that of the file, whichever release reads it
    return model
