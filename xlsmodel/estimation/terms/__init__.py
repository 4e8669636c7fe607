"""What a criterion adds to the cost."""
