name: Benchmarks
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  bench:
    strategy:
      matrix:
        python: ["3.11", "3.13", "3.14t"]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v7
        with: { python-version: "${{ matrix.python }}" }
      - run: make bench
      - run: python benchmarks/table.py .benchmarks/latest.json >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: benchmarks-${{ matrix.python }}
          path: .benchmarks/latest.json
          include-hidden-files: true
          if-no-files-found: error
