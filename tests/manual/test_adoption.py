"""docs/adopting.md, followed in a new project that has nothing but the library's wheel."""

from zipfile import ZipFile

import pytest

from tests.support.project import Adopter

pytestmark = [pytest.mark.slow, pytest.mark.kafka]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Adopter(tmp_path_factory.mktemp("site"), "docs/adopting.md").with_database() as project:
        yield project


def test_the_wheel_holds_the_typed_library_and_brings_nothing_of_the_shop(project):
    [wheel] = project.directory.glob("orderbox_outbox-*.whl")
    names = ZipFile(wheel).namelist()
    installed = {path.name for path in project.directory.glob("venv/lib/*/site-packages/*")}

    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"outbox"}
    assert {"outbox/py.typed", "outbox/templates/outbox/row.html", "outbox/migrations/0001_initial.py"} <= set(names)
    assert "kafka" in installed
    assert not installed & {"celery", "redis", "confluent_kafka", "fastavro", "rest_framework", "orders"}


def test_a_first_event_is_published_and_consumed_in_under_twenty_lines(project):
    output = project.publish_the_first_event()

    assert "('Friends of ada',)" in output
    assert sum(bool(line) and line[0] != "#" for code in project.first_files for line in code.splitlines()) < 20


def test_the_guides_tests_of_its_async_view_and_its_import_pass_with_no_broker(project):
    assert "Ran 3 tests" in project.run_the_guides_tests()


def test_admin_shows_the_outbox(project):
    visit = """
from django.test import Client
client = Client()
client.force_login(User.objects.create_superuser("root"))
for page in "outboxevent", "parkedmessage", "parkedmessage/dead-letters", "missedrange":
    print(client.get(f"/admin/outbox/{page}/").status_code, end=" ")
"""
    assert project.run(f"python manage.py migrate -v 0; python manage.py shell -v 0 -c '{visit}'") == "200 " * 4


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        ("OUTBOX['PUBLISHER'] = 'confluent-kafka'", "Install orderbox-outbox[confluent]."),
        ("DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}", "django.db.backends.postgresql"),
    ],
)
def test_what_is_missing_is_named_at_start_up(project, mistake, fix):
    (project.directory / "mistaken.py").write_text(f"from mysite.settings import *\n{mistake}\n")

    assert fix in project.run("python manage.py check --settings=mistaken", status=1)
