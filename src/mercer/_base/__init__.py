"""What estimators share: validation, weights, kernels by name, classes and progress."""
