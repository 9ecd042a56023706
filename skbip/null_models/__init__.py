"""Null models of bipartite data: the counts that the degrees alone explain."""

from skbip._validation import read_strata, split_missing
from skbip.null_models._base import ALTERNATIVES, NullModel
from skbip.null_models._constrained.masks import Mask, WindowMask
from skbip.null_models._constraints import (
    Windows,
    read_allowed,
    read_constrained_matrix,
)
from skbip.null_models._degree import columnwise  # registers its record type
from skbip.null_models._degree.margins import Degrees
from skbip.null_models._degree.sdsm import sdsm_probabilities
from skbip.null_models._factory import (
    NULL_MODELS,
    SOLVERS,
    ConstrainedMatrix,
    fit_null_model,
    solve_null_model,
)
from skbip.null_models._mcmc.chain import SAMPLERS
from skbip.null_models._mcmc.chain_length import ChainLength, ChainSettings
from skbip.null_models._resampling import null_test, sample_fdsm
from skbip.null_models._weights.newton import ConvergenceError

__all__ = [
    "ConvergenceError",
    "Windows",
    "null_test",
    "sample_fdsm",
    "sdsm_probabilities",
]
