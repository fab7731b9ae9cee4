# What test-windows and test-aarch64-python share. Each sets $script and $cache first.
# Downloading, translating and compiling happen outside the emulator, where they are far quicker.

# Without bytecode, each of the many interpreters that the tests start takes seconds longer.
unset PYTHONDONTWRITEBYTECODE

quietly() { "$@" >"$cache/log" 2>&1 || { cat "$cache/log"; return 1; }; }

# need PROGRAM:DEBIAN_PACKAGE... installs the packages whose programs or files are missing.
need() {
  local pair missing=() as_root=()
  for pair; do
    [ -e "${pair%%:*}" ] || command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} != 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  quietly "${as_root[@]}" apt-get -o DPkg::Lock::Timeout=600 install -y --no-install-recommends \
    "${missing[@]}"
}

# install_dependencies FOLDER PLATFORM PYTHON_VERSION [PACKAGE...]
# With uv, because pip would choose the dependencies of the platform that it runs on.
install_dependencies() {
  local marker=$cache/dependencies.done
  [ pyproject.toml -nt "$marker" ] || [ "$script" -nt "$marker" ] || return 0
  "${PYTHON:-python3}" -m venv "$cache/tools"
  "$cache/tools/bin/python" - >"$cache/build-requirements.txt" <<'PYTHON'
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["build-system"]["requires"], sep="\n")
PYTHON
  quietly "$cache/tools/bin/pip" install uv -r "$cache/build-requirements.txt"
  quietly "$cache/tools/bin/uv" pip install --python "$cache/tools/bin/python" \
    --target "$1" --python-platform "$2" --python-version "$3" \
    --only-binary :all: --link-mode copy -r pyproject.toml --extra test pip "${@:4}"
  touch "$marker"
}

# build_extension COMPILER ARGUMENT... makes $cache/extension.bin, unless that is up to date.
build_extension() {
  local built=$cache/extension.bin
  if [ -e "$built" ] && [ -z "$(find src lamport_core/include "$script" -newer "$built")" ]; then
    return 0
  fi
  "$cache/tools/bin/cython" src/bindings/_native.pyx --module-name lamport_core._native \
    -o "$cache/_native.c"
  "$1" -shared -O3 -DNDEBUG -fno-strict-overflow -Wall -Isrc/core -Isrc/bindings \
    -Ilamport_core/include "$cache/_native.c" "${@:2}" -o "$built"
}

# install_package FOLDER EXTENSION_SUFFIX PYTHON...
# Installs the pure wheel with the emulated pip, which makes the `lamport` command for its
# platform, and then adds the extension.
install_package() {
  rm -rf "$cache/source" "$cache/wheel" "$1/lamport_core"
  mkdir "$cache/source"
  cp -r lamport_core src setup.py pyproject.toml README.md LICENSE "$cache/source"
  LAMPORT_CORE_NO_EXTENSIONS=1 quietly "$cache/tools/bin/pip" wheel --no-deps \
    --no-build-isolation --wheel-dir "$cache/wheel" "$cache/source"
  (cd "$cache/wheel" && quietly "${@:3}" -m pip --isolated install --no-index --no-deps \
    --no-compile --force-reinstall --disable-pip-version-check ./*.whl)
  rm "$1/lamport_core/pure-build"
  cp "$cache/extension.bin" "$1/lamport_core/_native$2"
}
