"""From tables and error descriptions to one validated Problem."""
