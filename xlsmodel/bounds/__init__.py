"""The Cramér–Rao bound of an experiment that has not been made yet."""
