"""The file: one .npz, with a JSON manifest beside the arrays."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.estimators.base import Estimator
from gpupca.storage.codec import decode, encode

FORMAT_VERSION = 1
MANIFEST = "gpupca"
ZIP_SIGNATURE = b"PK\x03\x04"
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Write any gpupca estimator to `path`. A save that fails leaves an earlier file intact."""
    if not isinstance(model, Estimator):
        raise TypeError(
            f"save(model, path) stores gpupca estimators, not {type(model).__name__}. "
            "For a pipeline, save its gpupca step."
        )
    arrays: dict[str, Any] = {}
    manifest = {"format_version": FORMAT_VERSION, "model": encode(model, arrays)}
    arrays[MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    target = Path(path).resolve()
    draft = target.with_name(f".gpupca-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.add_note(f"The model was not saved to {target}.")
        raise
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. Raises ValueError for a cut, foreign or newer file."""
    foreign = ValueError(
        f"{path} is not a gpupca model. Only files from gpupca.save can be loaded."
    )
    damaged = f"{path} is cut short or damaged. Copy or save it again."
    with open(path, "rb") as file:
        if not ZIP_SIGNATURE.startswith(file.read(len(ZIP_SIGNATURE))):
            raise foreign
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                # NumPy trusts each header, and skips the checksum if that makes it stop early.
                if archive.zip.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum does not match")
                arrays = dict(archive) if MANIFEST in archive else None
        except UNREADABLE as error:
            raise ValueError(damaged) from error
    if arrays is None:
        raise foreign
    try:
        manifest = json.loads(bytes(arrays[MANIFEST]))
        version = int(manifest["format_version"])
        model = decode(manifest["model"], arrays) if version <= FORMAT_VERSION else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{foreign} ({error})") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "gpupca reads. Upgrade gpupca."
        )
    if not isinstance(model, Estimator):
        raise foreign
    return model
