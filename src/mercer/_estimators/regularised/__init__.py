"""A loss and a penalty: ridge, logistic regression, other losses and RBF networks."""
