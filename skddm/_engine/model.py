"""A fitted density of a user's table, which only predicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed, effective_n_jobs
from torch import Tensor

from .._columns import Cells, Encoding, Schema, Table
from .._core.bijection import Bijection, averaged
from .._core.data import ABSENT, GIVEN, SCORED, Rows, as_tensor, isolated, spans
from .._core.leaving_out import Own
from .._core.registry import BIJECTIONS
from .checks import is_present
from .limits import check_complete, check_conditionals


def encode_rows(
    encoding: Encoding,
    values: np.ndarray,
    device: torch.device,
    given: Sequence[int] = (),
) -> tuple[Rows, Cells]:
    """Encode values for the core. Missing cells are absent, even if ``given``."""
    cells = encoding.encode(values)
    return _tensors(encoding, cells, device, given), cells


def _tensors(
    encoding: Encoding, cells: Cells, device: torch.device, given: Sequence[int]
) -> Rows:
    missing, roles = np.isnan(cells.lower.T), None
    if len(given) or missing.any():
        marks = np.full(missing.shape, SCORED, np.uint8)
        marks[list(given)] = GIVEN
        marks[missing] = ABSENT
        roles = as_tensor(marks, device)
    lower = as_tensor(cells.lower.T, device).nan_to_num_(0.0)
    upper = (
        as_tensor(cells.upper.T, device).nan_to_num_(0.0)
        if encoding.tied.any()
        else None
    )
    return Rows(lower, upper, roles)


def is_discrete(schema: Schema, encoding: Encoding) -> bool:
    """Tell whether every column is tied or categorical."""
    return bool((encoding.tied | (schema.n_categories > 0)).all())


def _for_threads(size: int) -> int:
    """Double a number of rows if several threads share each operation on them."""
    return size * min(torch.get_num_threads(), 2)


@dataclass(frozen=True)
class TableModel:
    """A schema, an encoding and a bijection.

    Methods that take ``values`` work on one chunk; `map` runs them over a table.
    """

    schema: Schema
    encoding: Encoding
    bijection: Bijection

    def map(
        self,
        function: Callable[..., np.ndarray],
        table: Table,
        n_jobs: int | None = None,
        *per_row: np.ndarray,
    ) -> np.ndarray:
        """Stack ``function(values, dtype, *per_row)`` over the chunks of a table."""
        single = self.schema.single_precision(table)
        dtype = torch.float32 if single else torch.float64
        size = _for_threads(self.bijection.chunk_size)
        if len(table) <= size or (jobs := effective_n_jobs(n_jobs)) == 1:
            return self._map(function, dtype, size, table, *per_row)
        share = min(-(-len(spans(len(table), size)) // jobs), 64) * size
        return np.concatenate(
            Parallel(n_jobs, prefer="threads")(
                delayed(self._map)(
                    function, dtype, size, *(a[part] for a in (table, *per_row))
                )
                for part in spans(len(table), share)
            )
        )

    def _map(
        self,
        function: Callable[..., np.ndarray],
        dtype: torch.dtype,
        size: int,
        table: Table,
        *per_row: np.ndarray,
    ) -> np.ndarray:
        result = np.empty(0)
        with isolated(self.bijection.device, inference=True):
            # Reading a frame has a cost for each column, which a long block spreads.
            for block in spans(len(table), 16 * size):
                values = self.schema.read(table[block])
                for part in spans(len(values), size):
                    out = function(
                        values[part], dtype, *(a[block][part] for a in per_row)
                    )
                    if not len(result):
                        result = np.empty((len(table), *out.shape[1:]), out.dtype)
                    result[block][part] = out
        return result

    def _rows(
        self, values: np.ndarray, labels: Any = None, given: Sequence[int] = ()
    ) -> tuple[Rows, Cells]:
        cells = self.encoding.encode(values)
        return self._in_class(self._as_rows(cells, given), labels), cells

    def _as_rows(self, cells: Cells, given: Sequence[int] = ()) -> Rows:
        """Hand cells to the bijection, or refuse what it cannot take."""
        if len(given):
            check_conditionals(self.bijection, "given")
        if not self.bijection.conditions:
            check_complete(self.schema, np.isnan(cells.lower))
        return _tensors(self.encoding, cells, self.bijection.device, given)

    def _in_class(self, rows: Rows, labels: Any) -> Rows:
        if labels is None or self.bijection.n_classes == 1:
            return rows
        labels = np.broadcast_to(labels, rows.size)
        return rows._replace(labels=as_tensor(labels, rows.lower.device, torch.int64))

    def _in_units(self, terms: Tensor, cells: Cells) -> np.ndarray:
        """Turn the core's (..., columns, rows) into scores of (..., rows, columns)."""
        scores = terms.mT.cpu().numpy() + cells.offset
        # Without conditionals a term is a share of the whole row's, so it stays.
        if cells.stray.any() and self.bijection.conditions:
            scores = np.where(cells.stray, cells.offset, scores)
        return scores

    def cell_scores(
        self,
        values: np.ndarray,
        dtype: torch.dtype,
        labels: Any = None,
        given: Sequence[int] = (),
    ) -> np.ndarray:
        """Return each cell's log density; zero for a missing or given one."""
        rows, cells = self._rows(values, labels, given)
        scores = self._in_units(self.bijection.terms(rows, dtype), cells)
        scores[:, list(given)] = 0
        return scores

    def row_scores(
        self,
        values: np.ndarray,
        dtype: torch.dtype,
        labels: Any = None,
        given: Sequence[int] = (),
    ) -> np.ndarray:
        return self.cell_scores(values, dtype, labels, given).sum(1)

    def class_scores(self, values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
        """Return the log density of each row in each class, as (rows, classes)."""
        return self.pooled_scores(
            self.encoding.encode(values),
            lambda rows, _: averaged(self.bijection.class_terms(rows, dtype)),
        )

    def pooled_scores(
        self, cells: Cells, terms: Callable[[Rows, slice], Tensor]
    ) -> np.ndarray:
        """Score rows in every class, to shape (..., rows, classes).

        ``terms`` gets some of the rows and their place among all. It returns
        `Bijection.class_terms`, whose members it may pool into other dimensions.
        """
        scores = []
        for part in spans(len(cells.lower), self.bijection.class_chunk_size()):
            some = cells.take(part)
            each = terms(self._as_rows(some), part).movedim(-1, -3)
            scores.append(self._in_units(each, some).sum(-1))
        return np.concatenate(scores, -1).swapaxes(-1, -2)

    def member_scores(
        self,
        values: np.ndarray,
        dtype: torch.dtype,
        labels: Any = None,
        own: np.ndarray | None = None,
        given: Sequence[int] = (),
    ) -> np.ndarray:
        """Return `cell_scores` by each member alone, as (rows, members, columns).

        With ``own``, from `TrainingSet.own`, a row of a member's fold scores as a
        fresh row would.
        """
        model = self.bijection
        rows, cells = self._rows(values, labels, given)
        weights = None if own is None else Own(as_tensor(own, model.device))
        terms = model.member_terms(
            model.parameters(dtype), model.prepare(rows, dtype, weights)
        )
        scores = self._in_units(terms, cells).transpose(1, 0, 2)
        scores[..., list(given)] = 0
        return scores

    def to_logits(
        self, values: np.ndarray, dtype: torch.dtype, labels: Any = None
    ) -> np.ndarray:
        """Return the logit of each cell's latent CDF value; NaN for a missing cell."""
        logits = self.bijection.to_logits(self._rows(values, labels)[0], dtype)
        return np.where(np.isnan(values), np.nan, logits.T.cpu().numpy())

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        """Invert `to_logits` for any number of rows."""
        model = self.bijection

        def invert(rows: Rows, part: slice) -> Tensor:
            targets = as_tensor(logits[part].T, model.device).nan_to_num_(0.0)
            return model.from_logits(targets.clamp_(-1e12, 1e12), rows, self.snap)

        return self._generate(invert, len(logits), None, None, np.isnan(logits))

    def sample(
        self,
        n_samples: int,
        random: np.random.Generator,
        labels: np.ndarray | None = None,
        given: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw values. ``given`` broadcasts to them, and is NaN where to draw."""
        generator = torch.Generator(self.bijection.device)
        generator.manual_seed(int(random.integers(2**63)))

        def draw(rows: Rows, _: slice) -> Tensor:
            return self.bijection.sample(rows, self.snap, generator)

        return self._generate(draw, n_samples, labels, given, None)

    def _generate(
        self,
        fill: Callable[[Rows, slice], Tensor],
        n_rows: int,
        labels: np.ndarray | None,
        given: np.ndarray | None,
        absent: np.ndarray | None,
    ) -> np.ndarray:
        model = self.bijection
        if given is not None:
            check_conditionals(model, "given")
        if absent is not None and not model.conditions:
            check_complete(self.schema, absent)
        values = np.empty((n_rows, model.n_columns))
        patterned = (given is not None and given.ndim == 2) or (
            absent is not None and bool(absent.any())
        )
        with isolated(model.device, inference=True):
            for part in spans(n_rows, _for_threads(model.sweep_size(patterned))):
                out = values[part]
                blank = np.zeros(out.shape[::-1])
                rows = Rows(as_tensor(blank, model.device))
                if given is not None:
                    known = np.broadcast_to(given, values.shape)[part]
                    rows = encode_rows(self.encoding, known, model.device)[0]
                    rows = rows.with_roles(~np.isnan(known), GIVEN)
                elif patterned and absent is not None:
                    rows = rows.with_roles(absent[part], ABSENT)
                rows = self._in_class(rows, None if labels is None else labels[part])
                out[:] = self.encoding.decode(fill(rows, part).T.cpu().numpy())
                if given is not None:
                    np.copyto(out, known, where=~np.isnan(known))
        if absent is not None:
            values[absent] = np.nan
        return values

    def snap(self, column: int, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the intervals around positions on one column's axis."""
        only = slice(column, column + 1)
        values = self.encoding.decode(position.cpu().numpy()[:, None], only)
        cells = self.encoding.encode(values, only)
        return as_tensor(cells.lower.T, position.device), as_tensor(
            cells.upper.T, position.device
        )

    def on(self, device: torch.device) -> TableModel:
        """Return the model on a device."""
        if self.bijection.device == device:
            return self
        return TableModel.from_state({**self.to_state(), "device": str(device)})

    def to_state(self) -> dict[str, Any]:
        """Return the model as plain values and arrays."""
        return {
            "schema": self.schema.to_state(),
            "encoding": self.encoding.to_state(),
            "settings": self.bijection.settings,
            "arrays": self.bijection.arrays,
            "device": str(self.bijection.device),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> TableModel:
        """Invert `to_state`, on the CPU if the model's own device is not here."""
        device, settings = torch.device(state["device"]), state["settings"]
        device = device if is_present(device) else torch.device("cpu")
        with isolated(device):
            bijection = BIJECTIONS[settings["bijection"]](
                settings, state["arrays"], device
            )
        schema = Schema.from_state(state["schema"])
        return cls(schema, Encoding.from_state(state["encoding"]), bijection)
