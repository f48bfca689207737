"""Which hosts there are."""
