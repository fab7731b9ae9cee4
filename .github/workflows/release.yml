name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch: # builds and tests the wheels, and publishes nothing
permissions:
  contents: read
jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v7
        with: { python-version: "3.11" }
      - name: Build the sdist, and the pure wheel from it
        run: LAMPORT_CORE_NO_EXTENSIONS=1 pipx run build
      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: ls "dist/lamport_core-${GITHUB_REF_NAME#v}.tar.gz"
      - run: SDIST=$(echo dist/*.tar.gz) make test-wheel KIND=pure
      - run: make check-test-wheels
      - uses: actions/upload-artifact@v7
        with: { name: sdist, path: dist, if-no-files-found: error }
  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-15-intel, macos-latest, windows-latest, windows-11-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: ./.github/actions/nats-server
      - uses: actions/download-artifact@v8
        with: { name: sdist, path: dist }
      - uses: actions/setup-python@v7
        with: { python-version: "3.13" }
      - run: python -m pip install --upgrade "pip>=25.1"
      - run: python -m pip install --group release
      - run: cibuildwheel dist/*.tar.gz
        shell: bash
        env:
          # On Linux the tests run in a container, which sees the runner's files under /host.
          CIBW_BEFORE_ALL_LINUX: cp "/host${{ runner.temp }}/nats/nats-server" /usr/local/bin/
          CIBW_ENVIRONMENT_PASS_LINUX: LAMPORT_NEEDS_NATS
      - uses: actions/upload-artifact@v7
        with: { name: "wheels-${{ matrix.os }}", path: wheelhouse, if-no-files-found: error }
  publish:
    if: github.event_name == 'push'
    needs: wheels
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with: { path: dist, merge-multiple: true }
      - uses: pypa/gh-action-pypi-publish@release/v1
