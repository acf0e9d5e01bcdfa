"""What runs: scripts, and modules with their manifests."""
