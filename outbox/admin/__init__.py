from django.apps import apps

# Test discovery imports this package too, in a project that has copied the folder and has no admin.
if apps.is_installed("django.contrib.admin"):
    from outbox.admin import events, jobs, missed, parked, skipped  # noqa: F401 - This registers their pages.
