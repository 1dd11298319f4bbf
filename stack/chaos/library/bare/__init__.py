"""The project under test. It is copied out of the repository, and sees only the wheel and its requirements."""

FOREIGN_TOPIC = "another.teams.readings"
