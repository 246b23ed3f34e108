"""The five support vector machines."""
