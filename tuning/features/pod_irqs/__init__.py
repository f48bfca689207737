"""Interrupts leave the CPUs of a dedicated pod that asks, for as long as it has them."""
