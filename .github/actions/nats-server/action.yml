name: Install nats-server
description: Puts nats-server on the PATH, and makes the tests fail rather than skip without it.
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v7
      with: { go-version: stable, cache: false }
    # Without cgo it is static on Linux, so it also runs in the manylinux and musllinux images.
    - shell: bash
      run: |
        CGO_ENABLED=0 GOBIN="$RUNNER_TEMP/nats" go install github.com/nats-io/nats-server/v2@v2.14.5
        echo "$RUNNER_TEMP/nats" >> "$GITHUB_PATH"
        echo LAMPORT_NEEDS_NATS=1 >> "$GITHUB_ENV"
