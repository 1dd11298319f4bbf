from django.apps import apps

# Test discovery imports this package too, in a project that has copied the folder and has no admin.
if apps.is_installed("django.contrib.admin"):
    from outbox.admin import events, missed, parked, skipped  # noqa: F401 - Importing them registers their pages.
