"""Running a model forwards: drawing records, filtering, and spreading runs over workers."""
