"""What pods wait for, and who takes it. It only reads."""
