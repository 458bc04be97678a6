"""`vemodels assess`."""
