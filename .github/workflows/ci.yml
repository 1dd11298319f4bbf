name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # Debian, because Ubuntu packages Chromium only as a snap. --init reaps the processes that tests kill.
    container:
      image: python:3.11-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: deploy/make-env
      - run: docker compose up --build --wait --wait-timeout 300
      - name: The image does not run as root
        run: test "$(docker compose exec -T web id -u)" != 0
      - name: Place an order and follow it
        run: docker compose run --build --rm sample-order
      - if: failure()
        run: docker compose logs --tail 100
