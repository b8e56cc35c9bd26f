"""Run the autoregressive bijection towards the data, one column at a time."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .categories import limit
from .data import SCORED, Rows, Snap, put
from .features import N_FEATURES, column_features, direct_features, warp_cells
from .gaussian import Conditioner
from .rules import Rule
from .warp import N_WARPS

if TYPE_CHECKING:
    from .autoregressive import Autoregressive


def sweep(model: Autoregressive, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
    """Fill the scored cells of ``rows``, and return all positions on the axes."""
    network, parameters = model.network, model.parameters(rule.dtype)
    if rows.roles is None:
        x = rows.lower.new_empty((N_WARPS, *rows.lower.shape))
        features = x.new_empty(
            (model.n_columns, N_FEATURES, rows.size), dtype=rule.dtype
        )
    else:
        x = model.warp(rows).centre
        features = column_features(x, x, rule.dtype)
    # Given cells now have their inputs; those of scored cells are put in below.
    inputs = model.inputs(rows, features)
    shape = (network.depth + 1, model.n_members, network.width, rows.size)
    memory = features.new_empty(shape)
    contrasts, first = model.contrasts, model.contrasts.first.tolist()
    known = Conditioner(
        model.gaussians, contrasts.widened(x, rows), contrasts.roles(rows), rows.labels
    )
    result = rows.lower.clone()
    for k in range(model.n_columns):
        outputs = network(parameters, inputs, column=k, memory=memory)
        scored = None if rows.roles is None else rows.roles[k] == SCORED
        if scored is not None and not scored.any():
            continue
        base = known.predict(first[k])
        if size := model.axes.n_categories[k]:
            if model.frequencies is not None:
                outputs["softmax"] += model.frequencies.logits(
                    rows._replace(lower=result), part=network.part("softmax", k)
                )
            position = rule.category(k, limit(outputs["softmax"])).to(result)
            one_hot = position == torch.arange(size, device=model.device)[:, None]
            put(inputs["one_hot"][network.part("one_hot", k + 1)], one_hot, scored)
        else:
            if model.is_direct:
                direct = direct_features(base.mean[:, None], rule.dtype)
                part = network.part("mixture", k)
                outputs["mixture"] += model.direct_outputs(parameters, direct, part)
            heads = outputs["mixture"].unflatten(1, model.head_shape)
            position = rule.number(k, heads, base)
        put(result[k], position, scored)
        if k + 1 == model.n_columns:
            break
        tied = model.axes.tied[k]
        lower, upper = snap(k, position) if tied else (position[None], None)
        x = warp_cells(model.warps, lower, upper, slice(k, k + 1)).centre
        wide = x
        if size:
            x *= model.counted[(model.axes.n_categories[:k] > 0).sum(), position.long()]
            wide = contrasts.of_column(k, x, position)
        residual = (wide[:, :1] - base.mean[:, None]).div_(base.deviation[:, None])
        put(features[k], column_features(x, residual, rule.dtype)[0], scored)
        for dimension, cells in enumerate(wide.unbind(1), first[k]):
            known.record(dimension, cells, scored)
    return result
