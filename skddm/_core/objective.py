"""The likelihood, the foreign-class term and the penalties, as one score."""

from torch import Tensor

from .batches import Block
from .bijection import Bijection
from .network import Dropout, Parameters


def objective(
    model: Bijection,
    parameters: Parameters,
    block: Block,
    dropout: Dropout | None = None,
) -> Tensor:
    """Return what training maximises, in nats, of shape (members, rows)."""
    copies = block.copies
    terms, penalty = model.training_terms(parameters, block.batch, dropout, copies)
    scores = terms.sum(1)
    if block.contest is not None:
        log_priors, weights, temperature = block.contest
        scores = scores.view(len(scores), -1, copies)
        posterior = (scores / temperature + log_priors).log_softmax(2)[..., 0]
        scores = scores[..., 0] + model.n_columns * weights * posterior.clamp(min=-1e4)
    return scores if penalty is None else scores - penalty[:, None]
