"""The fixed degree sequence model, estimated from chains."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_row
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip.null_models._base import NullModel
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._degree.margin_null import MarginNull
from skbip.null_models._degree.margins import Margins
from skbip.null_models._mcmc.chain_length import SamplingPlan
from skbip.null_models._mcmc.histograms import Histograms, sample_histograms


@dataclass(frozen=True, eq=False, kw_only=True)
class _SampledNull(NullModel):
    is_sampled: ClassVar[bool] = True
    histograms: Histograms

    def get_divisor(self, moment: Array) -> Array:
        return self.histograms.get_divisor(moment)

    def get_min_pvalue(self, class_a: Array, class_b: Array) -> Array:
        return self.histograms.get_min_pvalue(class_a, class_b)

    def _get_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        tables = self.histograms.means, self.histograms.variances
        return np.stack([table[a, b] for table in tables[:n_moments]])


@register_record("sampled")
@dataclass(frozen=True, eq=False, kw_only=True)
class SampledFDSM(_SampledNull, MarginNull):
    """The plain FDSM. Its histograms count the free columns that two rows share."""

    @classmethod
    def sample(
        cls, margins: Margins, plan: SamplingPlan, n_jobs: int | None, verbose: int
    ) -> tuple[Self, dict[str, Any]]:
        """Run the chains, and return the null model with its diagnostics."""
        row_class, width = margins.row_class[plan.free.rows], margins.n_columns + 1
        histograms, diagnostics = sample_histograms(
            plan, row_class, margins.block, width, False, n_jobs, verbose
        )
        return cls.from_margins(margins, histograms=histograms), diagnostics

    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        return self._get_moments(a, b, n_moments)

    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array:
        return self.histograms.compute_log_tail(a, b, count, upper)


@register_record("sampled_by_class")
@dataclass(frozen=True, eq=False, kw_only=True)
class SampledByClass(_SampledNull):
    """The FDSM with strata or a mask. New rows are in no chain, and use `solved`."""

    solved: NullModel

    @classmethod
    def sample(
        cls,
        solved: NullModel,
        links: sp.csr_array,
        plan: SamplingPlan,
        n_jobs: int | None,
        verbose: int,
    ) -> tuple[Self, dict[str, Any]]:
        one_block = np.zeros(solved.n_classes, int)
        width = int(count_per_row(links).max()) + 1
        histograms, diagnostics = sample_histograms(
            plan, solved.row_class, one_block, width, True, n_jobs, verbose
        )
        model = cls(row_class=solved.row_class, solved=solved, histograms=histograms)
        return model, diagnostics

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[NullModel, Array]:
        return self.solved.with_rows(links, allowed)

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        return self.solved.compute_max_count(class_a, class_b)

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        return self._get_moments(class_a, class_b, n_moments)

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        return self.histograms.compute_log_tail(class_a, class_b, count, upper)
