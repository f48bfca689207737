"""Taking the rest of the profile from the cluster, within the bounds that the node's owner set."""
