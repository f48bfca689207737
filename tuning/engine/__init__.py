"""What is the same for every feature: probe, plan, diff, execute, verify and undo."""
