"""Where to start, and the search that picks the best of several starts."""
