"""Predictions from the nearby rows: nearest neighbours and Nadaraya-Watson."""
