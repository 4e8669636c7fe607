"""Reading the text of equations, which is never evaluated, and pointing at its terms."""
