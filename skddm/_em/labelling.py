"""Guess the classes of unlabelled rows, by a vote of simple learners.

No one assumption suits every table, so graphs, kernels and Student-t mixtures
all vote, each weighted by how well it predicts labels that were hidden from it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.ensemble import ExtraTreesClassifier

from .balance import Balance
from .clustering import Cut, divide_classes
from .graph import Graph
from .labels import UNLABELLED, one_hot
from .ridge import regress
from .student import Students
from .trials import Ballot, Trials, probabilities, unit
from .views import Views, locally_whitened, whitened

# With this many labels, errors on hidden ones tell the learners apart; with the
# second number, the vote needs no help from gaps.
_RUN_OFF_LABELS, MANY_LABELS = 80, 300
# The weights of those that amend the vote, against its own.
_MIXTURE_WEIGHT, _FOREST_WEIGHT = 0.15, 0.3

_SHARP = Students(freedom=20.0, ridge=0.002, pooling=0.3)
_ROBUST = Students(freedom=5.0, ridge=0.02, pooling=1.0)
_LINEAR = Students(freedom=30.0, ridge=0.1, pooling=1e9)
_SMOOTH = Students(freedom=10.0, ridge=0.5, pooling=0.3)
_LOCAL = Students(freedom=10.0, ridge=0.05, pooling=1.0)
# A class is modelled in pieces of this many rows for each dimension, up to a limit.
_PIECE_ROWS, _MAX_PIECES = 12, 8


class Guesses(NamedTuple):
    """The outcome of the vote.

    Attributes
    ----------
    shares : ndarray of shape (rows, classes)
    doubt : float
        How far the guesses of hidden labels fall short, from 0 to 1 for chance.
    error : float
        The share of the guesses that is expected to be wrong.
    parting : ndarray of shape (classes, classes)
        The correlation of the guesses with the hidden labels of each two classes.
    trials : Trials
        The folds of hidden labels.
    vote : ndarray of shape (trials, rows, classes)
        Its probabilities in each trial, for a later rival to be tested against.
    """

    shares: np.ndarray
    doubt: float
    error: float
    parting: np.ndarray
    trials: Trials
    vote: np.ndarray


def guess_classes(
    views: Views, codes: np.ndarray, n_classes: int, random: np.random.Generator
) -> Guesses:
    """Guess each row's class by the vote.

    But a handful of labels cannot weigh the learners, so where clean gaps part the
    rows just as the labels do, the gaps decide.
    """
    balance, known = Balance.of(views.standard, codes), one_hot(codes, n_classes)
    trials = Trials(codes, balance.ratios)
    vote = _vote(views, trials, balance, random)
    shares, doubt, error = vote[0], trials.doubt(vote), trials.error(vote)
    parting = trials.pair_correlations(vote)
    if known.sum() < MANY_LABELS:
        cut = Cut(views.standard, n_classes, random)
        meets = cut.parts.T @ known > 0
        if meets.sum() == n_classes and meets.any(axis=1).all() and cut.is_clean():
            # No pair overlaps, and the cut's shares of zero have no log odds.
            error, parting = 0.0, np.ones_like(parting)
            if cut.overrules(shares):
                shares, doubt = cut.parts @ meets, 0.0
    shares = np.where(known.any(axis=1, keepdims=True), known, shares)
    return Guesses(shares, doubt, error, parting, trials, vote)


def amend(
    views: Views,
    codes: np.ndarray,
    guesses: np.ndarray,
    log_posterior: np.ndarray,
    weight: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Add a density's vote to ``guesses``, which weigh 1 against its ``weight``.

    Mixtures that start from its opinion vote too, and so do trees on the labelled
    rows. Neither inherits the errors of the guesses.
    """
    known, opinion = one_hot(codes, guesses.shape[1]), _tempered(log_posterior)
    votes = unit(np.log(guesses + 1e-6)) + weight * unit(opinion)
    for points, n_rounds in (views.standard, 4), (views.ranked, 3):
        (joint,) = _SHARP.rounds(points, opinion, [n_rounds], known)
        votes += _MIXTURE_WEIGHT * unit(_tempered(joint))
    labelled = codes != UNLABELLED
    forest = ExtraTreesClassifier(64, random_state=random.integers(2**31))
    forest.fit(views.standard[labelled], codes[labelled])
    votes += _FOREST_WEIGHT * unit(forest.predict_proba(views.standard))
    return np.where(labelled[:, None], known, probabilities(votes))


def _tempered(log_joint: np.ndarray) -> np.ndarray:
    """Return probabilities softer than Bayes' rule, which is overconfident."""
    return softmax(log_joint / 2, axis=-1)


def _vote(
    views: Views, trials: Trials, balance: Balance, random: np.random.Generator
) -> np.ndarray:
    ballots = [
        ballot._replace(scores=balance.shifted(ballot.scores))
        for ballot in _kernels(views, trials)
    ]
    supervised = trials.count(ballots)
    graphs = [Graph.of(x, 10) for x in (locally_whitened(views.standard), views.ranked)]
    # Labels are often chosen class by class, so their own shares mean little.
    shares = supervised.mean(axis=1, keepdims=True)
    for graph in graphs:
        spread = _each_trial(graph.spread, trials.surprises(shares))
        ballots.append(Ballot(shares + spread, 1.0))
    ballots += _mixtures(views, trials, supervised, trials.count(ballots))
    vote = trials.count(ballots)
    if trials.n_tested < _RUN_OFF_LABELS:
        return vote
    corrected = np.where(trials.labelled[..., None], trials.known, vote)
    smoothed = _each_trial(lambda values: graphs[0].smooth(values, 3), corrected)
    rivals = [vote, smoothed, *_pieces(views.standard, smoothed, random)]
    return trials.run_off([*rivals, *(ballot.scores for ballot in ballots)])


def _each_trial(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray
) -> np.ndarray:
    """Apply a function of columns to (trials, rows, classes), in one call."""
    n_trials, n_rows, _ = values.shape
    columns = function(np.hstack(list(values)))
    return columns.reshape(n_rows, n_trials, -1).swapaxes(0, 1)


def _kernels(views: Views, trials: Trials) -> Iterator[Ballot]:
    """Yield kernel ridge regressions: two local ones, and two almost linear."""
    for points, sharpness, ridge in (
        (views.standard, 0.5, 0.05),
        (whitened(views.standard, views.standard, 0.1), 0.5, 0.05),
        (views.standard, 0.05, 0.02),
        (views.ranked, 0.05, 0.02),
    ):
        yield regress(points, trials, sharpness, ridge)


def _mixtures(
    views: Views, trials: Trials, supervised: np.ndarray, guesses: np.ndarray
) -> Iterator[Ballot]:
    """Yield mixtures after very few rounds, since more drift from the labels."""
    for points, family, starts, reliance_by_round in (
        (views.standard, _SMOOTH, trials.known, {1: 0.0}),
        (views.standard, _ROBUST, supervised, {1: 0.0}),
        (views.standard, _SHARP, guesses, {2: 0.5, 8: 1.0}),
        (views.ranked, _ROBUST, guesses, {1: 1.0}),
        (views.ranked, _LINEAR, guesses, {3: 1.0}),
    ):
        runs = [
            family.rounds(points, start, list(reliance_by_round), known)
            for start, known in zip(starts, trials.known, strict=True)
        ]
        scores = _tempered(np.array(runs)).swapaxes(0, 1)
        yield from map(Ballot, scores, reliance_by_round.values(), strict=True)


def _pieces(
    points: np.ndarray, guesses: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield a mixture of several Student-t for each class, if the rows suffice."""
    n_trials, n_rows, n_classes = guesses.shape
    count = min(n_rows // (_PIECE_ROWS * n_classes * points.shape[1]), _MAX_PIECES)
    if count < 2:
        return
    owners = np.arange(n_classes).repeat(count)
    pieces = divide_classes(guesses[0], owners, points, random)
    scores = np.empty_like(guesses)
    for trial in range(n_trials):
        (joint,) = _LOCAL.rounds(points, pieces * guesses[trial][:, owners], [3])
        scores[trial] = logsumexp(joint.reshape(n_rows, n_classes, count), axis=2)
    yield _tempered(scores)
