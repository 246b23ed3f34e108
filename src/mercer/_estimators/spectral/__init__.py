"""Components and explicit features."""
