"""How value-equivalent a model is, measured on steps that it has not seen."""
