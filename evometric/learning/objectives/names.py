"""Names of the objectives that an evolution's history can record."""

from enum import StrEnum


class ObjectiveName(StrEnum):
    """Each value is shown to users, and stored in models and results."""

    TRAINING = "training leave-one-out error"
    CROSS_FITTED = "cross-fitted leave-one-out error"
    SMOOTH = "smooth leave-one-out error"
    CANDIDATE_NEIGHBORS = "leave-one-out error on neighbour lists"
    CONSTRAINTS = "cross-fitted constraint error"
    HYPERVOLUME_LOSS = "1 − training hypervolume"
    SEARCH_COST = "estimated search cost"
