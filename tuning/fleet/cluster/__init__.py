"""The API server, from the controller."""
