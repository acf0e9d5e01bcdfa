from tests.support.team import cluster, org

__all__ = ["cluster", "org"]
