"""A DL4J model's zip: its flat arrays, a view for each parameter of each layer, and its normaliser.

Any other member is named as an omission. Those that Java serialised are never looked into.
"""

from __future__ import annotations

import io
import json
import zipfile
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._io import archives, dl4j_layers, java, nd4j, nd4j_normalizers
from ndfuse._io.entry import Entry, Part
from ndfuse._io.source import Source

MAX_CONFIGURATION_BYTES = 32 << 20

_COEFFICIENTS, _CONFIGURATION = "coefficients.bin", "configuration.json"
_FLAT_ARRAYS = (_COEFFICIENTS, "updaterState.bin")
# What looking into JSON of the wrong structure can raise.
_MISFITS = (AttributeError, LookupError, TypeError)


def is_dl4j(source: Source) -> bool:
    with archives.opened(source) as archive:
        found = _COEFFICIENTS in archive.namelist()
    source.offset = 0
    return found


def read(source: Source) -> list[Entry]:
    entries: list[Entry] = []
    with archives.opened(source) as archive:
        names = archive.namelist()
        if _COEFFICIENTS not in names:
            raise source.error(f"needs a member {_COEFFICIENTS}", 0)
        if len(set(names)) < len(names):
            raise source.error("needs members with distinct names, as a DL4J model has", 0)
        for member in archive.infolist():
            if member.filename != _CONFIGURATION:
                entries += _read_member(source, archive, member)
        for position, (name, flat, *_) in enumerate(entries.copy()):
            if name == "coefficients" and isinstance(flat, np.ndarray) and _CONFIGURATION in names:
                entries += _by_layer(source, archive, flat, position)
    return entries


def _read_member(source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> list[Entry]:
    name = member.filename
    # A model with no parameters has a marker, and empty members for its arrays.
    if not member.file_size and (name in (*_FLAT_ARRAYS, "noParams.marker") or name.endswith("/")):
        return []
    if name in _FLAT_ARRAYS:
        with archives.member_of(source, archive, member, source.access) as inner:
            return [Entry(name.removesuffix(".bin"), nd4j.read_array(inner))]
    if name not in ("normalizer.bin", "preprocessor.bin"):
        is_object = name.startswith("objects/")
        return [Entry(name, None, java.OBJECT if is_object else "not one of a model's arrays")]
    with archives.member_of(source, archive, member, "read") as inner:
        head = inner.peek(len(nd4j_normalizers.SIGNATURE))
        if head != nd4j_normalizers.SIGNATURE:
            inner.offset = inner.size
            is_object = head.startswith(java.OBJECT_SIGNATURE)
            return [Entry(name, None, java.OBJECT if is_object else "not an ND4J normaliser")]
        # Each look ahead in a compressed member could inflate it again from its start.
        copy = Source(inner.name, io.BytesIO(inner.take(inner.size, "a normaliser")), inner.size)
    found = nd4j_normalizers.read(copy)
    copy.finish()
    return [entry._replace(name=f"{name.removesuffix('.bin')}.{entry.name}") for entry in found]


def _by_layer(source: Source, archive: zipfile.ZipFile, flat: Data, position: int) -> list[Entry]:
    """Return the views of `flat`. If the configuration is no help, `flat` is still worth having."""
    member = archive.getinfo(_CONFIGURATION)
    if member.file_size > MAX_CONFIGURATION_BYTES:
        return _unusable(f"it has over {MAX_CONFIGURATION_BYTES >> 20} MiB")
    if max(flat.shape, default=1) != flat.size:
        return _unusable(f"the coefficients have shape {flat.shape}, and are not one row")
    with archives.member_of(source, archive, member, "read") as inner:
        text = inner.take(inner.size, "the configuration")
    try:
        # DL4J writes it in the platform's encoding, which matters only to the names of vertices.
        model = json.loads(text.decode(errors="replace"))
        parameters = dl4j_layers.parameters(model, flat.size)
    except RecursionError:
        return _unusable("it is nested too deeply")
    except ValueError as error:
        return _unusable(f"{error!s:.200}")
    except _MISFITS as error:
        return _unusable(f"it does not describe a network ({error!r:.80})")
    entries, start = [], 0
    for parameter in parameters:
        select = partial(_view, parameter, start)
        entries.append(Entry(parameter.name, select(flat), part=Part(position, select)))
        start += parameter.size
    return entries


def _view(parameter: dl4j_layers.Parameter, start: int, flat: Any) -> Any:
    values = flat.reshape(-1)[start : start + parameter.size]
    return values.reshape(parameter.shape, order=parameter.order)


def _unusable(cause: str) -> list[Entry]:
    return [Entry(_CONFIGURATION, None, f"of no use for telling the layers apart: {cause}")]
