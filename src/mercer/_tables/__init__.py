"""From a raw table to a tuned model."""
