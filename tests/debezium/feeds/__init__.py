"""An app for a new project, which reads one topic of each format. The test copies it there."""
