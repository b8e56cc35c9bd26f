"""Cross-validation with unlabelled rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.utils import check_consistent_length

from ._em.labels import UNLABELLED, read_labels


class SemiSupervisedKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows; unlabelled rows always train.

    An ordinary splitter puts rows marked -1 in the test sets, where a scorer
    counts every one of them as a mistake.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds, at least 2.
    shuffle : bool, default=False
        Whether to shuffle each class's rows before dividing them.
    random_state : int or RandomState, default=None
        Fixes the shuffle.

    Examples
    --------
    >>> from skddm import SemiSupervisedKFold
    >>> y = [0, 0, 1, 1, -1, -1]
    >>> for train, test in SemiSupervisedKFold(2).split([[0]] * 6, y):
    ...     print(train, test)
    [1 3 4 5] [0 2]
    [0 2 4 5] [1 3]
    """

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None
    ) -> None:
        self.n_splits, self.shuffle, self.random_state = n_splits, shuffle, random_state
        self._stratified()  # Like scikit-learn's splitters, it checks at once.

    def _stratified(self) -> StratifiedKFold:
        return StratifiedKFold(
            self.n_splits, shuffle=self.shuffle, random_state=self.random_state
        )

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Only its length is used.
        y : array-like of shape (n_samples,)
            Labels, with -1 for an unlabelled row.
        groups : None
            Ignored.

        Yields
        ------
        train : ndarray
            Every unlabelled row, and the labelled rows of the other folds.
        test : ndarray
            The labelled rows of this fold.
        """
        if y is None:
            raise ValueError("SemiSupervisedKFold needs y, to tell labelled rows.")
        codes = read_labels(y)[1]
        check_consistent_length(X, codes)
        labelled = np.flatnonzero(codes != UNLABELLED)
        if len(labelled) < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} exceeds the {len(labelled)} labelled rows."
            )
        for _, fold in self._stratified().split(labelled, codes[labelled]):
            yield np.delete(np.arange(len(codes)), labelled[fold]), labelled[fold]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        n_splits : int
            As given.
        """
        return self.n_splits
