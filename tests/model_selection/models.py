"""Small recommenders from outside the library."""

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data


class CustomPopular(BaseEstimator):
    """Keeps no training matrix, checks column names, and records its queries."""

    def fit(self, X, y=None):
        X = sp.csr_array(validate_data(self, X, accept_sparse=True))
        self.popularity_, self.queries_ = (X > 0).sum(axis=0) * 1.0, []
        return self

    def decision_function(self, X):
        validate_data(self, X, accept_sparse=True, reset=False)
        self.queries_.append(X)
        return np.tile(self.popularity_, (X.shape[0], 1))


class NoScores(CustomPopular):
    def decision_function(self, X):
        return np.full(X.shape, -np.inf)
