"""What outlives a process: records with stable names, their checks, and their migrations."""
