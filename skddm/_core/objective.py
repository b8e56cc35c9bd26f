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
    copies = 1 if block.log_priors is None else block.log_priors.shape[1]
    terms, penalty = model.training_terms(parameters, block.batch, dropout, copies)
    scores = terms.sum(1)
    if block.log_priors is not None and block.foreign is not None:
        scores = scores.view(len(scores), *block.log_priors.shape)
        posterior = (scores + block.log_priors).log_softmax(2)[..., 0].clamp(min=-1e4)
        scores = scores[..., 0] + model.n_columns * block.foreign * posterior
    return scores if penalty is None else scores - penalty[:, None]
