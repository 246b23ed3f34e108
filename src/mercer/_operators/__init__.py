"""Kernel matrices that are never stored: the contract, formulas, and generic operators."""
