"""The profile's sections, as frozen values."""
