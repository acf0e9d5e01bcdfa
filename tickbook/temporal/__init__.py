"""What the API, the runner and the workflows agree on about Temporal."""
