"""What a cluster needs to count pools and to guard classes, made from a profile."""
