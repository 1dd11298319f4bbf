"""Status, health, metrics, timelines and the flow map. These names let a project add its own, and serve them."""

from outbox.monitoring.asking import unreachable_databases
from outbox.monitoring.hooks import Problem, check, gauge
from outbox.monitoring.metrics.scrape import metrics_response

__all__ = ["Problem", "check", "gauge", "metrics_response", "unreachable_databases"]
