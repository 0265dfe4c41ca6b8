"""Making video plans for many clips, and scoring them against the true videos."""
