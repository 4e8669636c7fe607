"""What a fit reports: estimates, uncertainty, predictions, diagnostics and plots."""
