"""Runs scripts as jobs on Kubernetes or Ray. Each job is an agent that talks to the API."""
