"""Outside calls as rows of a service's own table. New code uses `outbox.job`; see docs/jobs.md."""
