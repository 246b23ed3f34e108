"""From typed columns to the patterns and targets that an estimator takes."""
