name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # Debian, for its chromium package
    timeout-minutes: 25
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
