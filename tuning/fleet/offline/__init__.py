"""Plans and files with no host at hand."""
