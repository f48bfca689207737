"""systemd's part: the drop-ins that keep cgroup values, and nodetune's own units."""
