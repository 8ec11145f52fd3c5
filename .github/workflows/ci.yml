name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *" # This runs all that a change only samples. An engine's new release can break it too.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    if: ${{ github.event_name == 'push' || github.event_name == 'pull_request' }}
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # Debian, for its chromium package
    timeout-minutes: 30 # .ci/run takes about ten minutes.
    env:
      RULETEST_CACHE_DIR: /tmp/ruletest-cache
      CI_BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The history shows which specs changed.
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Keep JAX's compiled code between runs
        uses: actions/cache@v4
        with:
          path: /tmp/ruletest-cache
          key: ruletest-${{ hashFiles('constraints.txt') }}-${{ hashFiles('specs/**/*.py') }}
          restore-keys: ruletest-${{ hashFiles('constraints.txt') }}-
      - run: .ci/run
      - name: Show the coverage table in the job summary
        if: ${{ !cancelled() && hashFiles('ruletest-report/report.md') != '' }}
        run: cat ruletest-report/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the reports
        if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: ruletest-report
          path: ruletest-report/

  nightly:
    if: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", targets: test-lowest }
          - { python: "3.13", targets: test-newest suite-newest }
          - { python: "3.11", targets: test-slow }
          - { python: "3.11", targets: suite }
    container: python:${{ matrix.python }}-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: make --keep-going ${{ matrix.targets }}
