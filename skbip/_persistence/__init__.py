"""Versioned fitted state, and the migrations of older pickle formats."""

from skbip._persistence import migrations
from skbip._persistence.state import (
    VersionedEstimator,
    register_record,
    reset_on_failure,
)
