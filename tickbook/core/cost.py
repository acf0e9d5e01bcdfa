"""What a run may spend, and what it did."""

import math

from tickbook.core.terms import Job
from tickbook.core.values import Value


class Allowance(Value):
    budget_micros: int
    price_micros_per_second: int
    timeout_seconds: int

    @classmethod
    def of(cls, job: Job, price: int) -> "Allowance":
        budget = job.timeout_seconds * price if job.max_cost_micros is None else job.max_cost_micros
        return cls(
            budget_micros=budget, price_micros_per_second=price, timeout_seconds=job.timeout_seconds
        )

    @property
    def budget_binds(self) -> bool:
        """Whether the money runs out before the time does."""
        return self.budget_micros < self.timeout_seconds * self.price_micros_per_second

    @property
    def seconds(self) -> float:
        if self.budget_binds:
            return self.budget_micros / self.price_micros_per_second
        return self.timeout_seconds

    def cost(self, seconds: float) -> int:
        """Each second begun is charged, up to the budget."""
        return min(max(1, math.ceil(seconds)) * self.price_micros_per_second, self.budget_micros)
