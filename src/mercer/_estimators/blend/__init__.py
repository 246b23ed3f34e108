"""The model for raw tables: kernel ridge machines with learnt similarities, mixed."""
