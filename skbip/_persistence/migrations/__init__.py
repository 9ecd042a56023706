"""All migrations of pickled state. Importing this package registers them."""

from skbip._persistence.migrations import (
    mcmc,
    null_models,
    projection,
    random_walk,
    recommenders,
    tables,
    validation,
)
