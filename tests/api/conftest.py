from tests.team.cluster import cluster, org

__all__ = ["cluster", "org"]
