"""What all estimators share: the join of `_columns` and `_core`."""
