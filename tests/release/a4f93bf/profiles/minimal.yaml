# yaml-language-server: $schema=schema.json
# The smallest useful profile: pods stay off two CPUs, and the scheduler stops counting them.
version: 1

reserved:
  cpus: 2 # rounded up to whole cores
