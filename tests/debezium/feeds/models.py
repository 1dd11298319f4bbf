from django.db import models


class Effect(models.Model):
    """One run of a handler. No constraint keeps a second run from leaving a second row."""

    feed = models.TextField()
    key = models.TextField()
    received = models.TextField()

    def __str__(self):
        return self.received
