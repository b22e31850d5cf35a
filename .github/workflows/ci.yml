# This workflow has passed actionlint, but has never been run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        node: [20, 22, 24]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - run: npm ci
      - run: npm run test:package
      - run: npm test
        if: ${{ !cancelled() && runner.os != 'Windows' }}
      - run: npm run test:slow
        if: ${{ !cancelled() && runner.os != 'Windows' }}
      - run: npm run test:windows
        if: ${{ !cancelled() && runner.os == 'Windows' }}

  lint-and-postgres:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          cache: npm
      - run: npm ci
      - run: npm run lint
      - run: npm run typecheck
      - run: npm run test:browser
        env:
          CHROMIUM: /usr/bin/google-chrome
      - run: sudo apt-get update && sudo apt-get install --yes postgresql pgbouncer
      - run: npm run test:postgres
