"""Ansible's inventories, read without Ansible."""
