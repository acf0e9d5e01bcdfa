"""A self-hosted scheduler that can prove what it covered."""
