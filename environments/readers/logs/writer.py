"""Writing `Transitions` out, as a log that `read_log` and other programs read."""

import gzip
import json
import re
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from vemodels.data.columns import origins_of
from vemodels.data.packing import pack_transitions
from vemodels.data.spaces import MAX_COORDINATES, Labels
from vemodels.data.transitions import Transitions, check_log
from vemodels.environments.readers.logs.formats import FORMAT_VERSION, METADATA_KEY
from vemodels.errors import InputError, check_path, warn
from vemodels.storage import archive
from vemodels.storage.files import check_replaceable, protect, replacing

ARCHIVE_KIND, ARCHIVE_VERSION = "log", 2
_HEADER = re.compile(
    rb'("(state|action|reward|next_state)(_\d+)?",)+"terminated","truncated"(,"propensity")?'
    rb'(,"(next_)?action_mask[_.].+")?\n'
)


def write_log(data: Transitions, path: str | PathLike[str]) -> None:
    """Write a log with a row for each step. It replaces only a log that `write_log` wrote.

    The columns are state, action, reward, next_state, terminated and truncated. A vector takes
    numbered columns, such as state_0 and state_1, and so does any action_mask or next_action_mask.
    No format keeps the discount.

    Args:
        data: the steps.
        path: a name that ends in .parquet, .csv, .csv.gz or .npz. Parquet also keeps the order of
            the labels, the bounds of actions and the names of coordinates. An .npz keeps all that,
            images in their own shape and dtype, and compound observations and actions.

    Examples:
        >>> from vemodels.environments import GridWorld, collect, read_log, write_log
        >>> write_log(collect(GridWorld("..G"), 200), "steps.csv")
        >>> len(read_log("steps.csv"))
        200
    """
    check_log(data)
    check_replaceable(path := check_path(path), _is_written_log)
    name = path.name.lower()
    if name.endswith(".npz"):
        with replacing(path) as file:
            write_archive(data, file)
        return
    if not name.endswith((".parquet", ".csv", ".csv.gz")):
        raise InputError(
            f"Cannot tell how to write {path}. End it in .parquet, .csv, .csv.gz or .npz."
        )
    if data.spaces.has_images:
        message = f"Columns cannot keep the shape and dtype of images. End {path} in .npz instead."
        if data.spaces.observations > MAX_COORDINATES:
            raise InputError(message)
        warn(f"{message} They are written flattened.")
    is_parquet = name.endswith(".parquet")
    table = _table(data, is_for_spreadsheets=not is_parquet)
    with replacing(path) as file:
        if is_parquet:
            stated = {METADATA_KEY: json.dumps(_stated(data))}
            pq.write_table(table.replace_schema_metadata(stated), file)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file) as packed:
                pyarrow.csv.write_csv(table, packed)
        else:
            pyarrow.csv.write_csv(table, file)


def write_archive(data: Transitions, file: BinaryIO) -> None:
    archive.write(file, ARCHIVE_KIND, ARCHIVE_VERSION, archive.Contents(*pack_transitions(data)))


def is_archive(path: Path) -> bool:
    return path.is_file() and archive.kind_in(path) == ARCHIVE_KIND


def _is_written_log(path: Path) -> bool:
    """A CSV carries no mark, so its header decides: just our columns, all in quotes."""
    with suppress(pa.ArrowException, OSError):
        if path.suffix.lower() == ".parquet":
            return METADATA_KEY in (pq.read_schema(path).metadata or {})
        with pa.input_stream(path) as file:
            return bool(_HEADER.match(file.read(1 << 20))) or is_archive(path)
    return False


def _table(data: Transitions, is_for_spreadsheets: bool) -> pa.Table:
    def columns(role: str, cells: np.ndarray, labels: tuple[str, ...] = ()) -> dict[str, Any]:
        if cells.ndim > 1:
            return {f"{role}_{number}": column for number, column in enumerate(cells.T)}
        if not labels:
            return {role: cells}
        texts = list(map(protect, labels)) if is_for_spreadsheets else labels
        return {role: pa.array(texts, pa.large_string()).take(cells)}

    def flags(role: str, masks: np.ndarray | None) -> dict[str, Any]:
        names = [f"{role}.{label}" for label in actions]
        cells = {} if masks is None else columns(role, masks)
        return dict(zip(names or cells, cells.values(), strict=False))

    states, actions = data.labels or ((), ())
    before, after = data.states, data.next_states
    if is_for_spreadsheets and (origins := origins_of(data.columns)) is not None:
        before, after = before + origins, after + origins  # A CSV has no place for them.
    return pa.table(
        columns("state", before, states)
        | columns("action", data.actions, actions)
        | {"reward": data.rewards}
        | columns("next_state", after, states)
        | {"terminated": data.terminated, "truncated": data.truncated}
        | ({} if data.propensities is None else {"propensity": data.propensities})
        | flags("action_mask", data.action_masks)
        | flags("next_action_mask", data.next_action_masks)
    )


def _stated(data: Transitions) -> dict[str, Any]:
    names = "labels", "bounds", "coordinate_names", "columns", "episode_length"
    given = {name: value for name in names if (value := getattr(data, name))}
    indices = {"labels": Labels.indices(data.spaces)} if data.num_states and not data.labels else {}
    return {"version": FORMAT_VERSION, "num_actions": data.num_actions} | indices | given
