"""The file: one .npz, with a JSON manifest beside the arrays."""

import json
import math
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from gpupca.storage.codec import FORMAT_VERSION, Decoder, Encoder, NewerFormatError
from gpupca.storage.storable import Storable

MANIFEST = "gpupca"
ZIP_SIGNATURE = b"PK\x03\x04"
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def save(model: Storable, path: str | os.PathLike[str]) -> None:
    """Write any gpupca estimator to one file that holds no code.

    A save that fails leaves an earlier file at that path intact.

    Parameters
    ----------
    model : estimator
        Any gpupca estimator, fitted or not.
    path : str or path-like
        The file to write, in NumPy's ``.npz`` format. No suffix is added.

    See Also
    --------
    load : Read the model back.

    Examples
    --------
    >>> import tempfile
    >>> import gpupca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpupca.save(gpupca.PCA(2, whiten=True), f"{folder}/model.npz")
    ...     gpupca.load(f"{folder}/model.npz")
    PCA(n_components=2, whiten=True)
    """
    if not isinstance(model, Storable):
        raise TypeError(
            f"save(model, path) stores gpupca estimators, not {type(model).__name__}. "
            "For a pipeline, save its gpupca step."
        )
    encoder = Encoder()
    manifest = {"format_version": FORMAT_VERSION, "model": encoder.node(model, "model")}
    arrays: dict[str, Any] = encoder.members | {
        MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    }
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
    """Read an estimator that `save` wrote, in this or any earlier release.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    estimator
        The model. Where no GPU works, ``backend="cuda"`` becomes ``"auto"``.

    Raises
    ------
    ValueError
        If the file is damaged, is not a gpupca model, or has a newer format.

    See Also
    --------
    save : Write a model.

    Examples
    --------
    >>> import tempfile
    >>> import gpupca
    >>> model = gpupca.PCA(1).fit([[0, 0], [1, 1], [2, 2]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpupca.save(model, f"{folder}/model.npz")
    ...     gpupca.load(f"{folder}/model.npz").explained_variance_
    array([2.])
    """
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
                arrays = _checked_arrays(archive) if MANIFEST in archive else None
        except UNREADABLE as error:
            raise ValueError(damaged) from error
    if arrays is None:
        raise foreign
    try:
        manifest = json.loads(arrays[MANIFEST].tobytes())
        decoder = Decoder(int(manifest["format_version"]), arrays)
        model = decoder.value(manifest["model"])
        for part in decoder.models:
            part._check_loaded()
    except NewerFormatError:
        raise
    except MALFORMED as error:
        raise ValueError(f"{foreign} ({error})") from error
    if not isinstance(model, Storable):
        raise foreign
    return model


def _checked_arrays(archive: Any) -> dict[str, np.ndarray]:
    """NumPy allocates what a header claims, so each is held to its member's checked length."""
    if archive.zip.testzip() is not None:
        raise zipfile.BadZipFile("a checksum does not match")
    for member in archive.zip.infolist():
        with archive.zip.open(member) as file:
            major, _ = npy.read_magic(file)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if file.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} is not as long as its header says")
    return dict(archive)
