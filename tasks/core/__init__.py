"""What all tasks share: training, settings and data."""
