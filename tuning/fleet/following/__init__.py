"""Nodes that follow a published profile, reached through the API server in place of SSH."""
