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
    timeout-minutes: 60
    env:
      RULETEST_CACHE_DIR: /tmp/ruletest-cache
    steps:
      - uses: actions/checkout@v4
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
