# shellcheck shell=bash
# private_apt deb|deb-src [SUITE]
# Moves to a temporary folder, and sets `apt` to a command that downloads into it from a Debian
# suite, by default the system's. Uses the mirror in the system's sources, and changes nothing there.
private_apt() {
  local codename mirror
  # shellcheck source=/dev/null
  codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016 # apt fills in these fields.
  mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
    awk -v codename="$codename" '$1 == codename && $2 == "main" && !found++ { print $3 }')
  [ -n "$mirror" ] || { echo "apt has no source for Debian $codename main" >&2 && exit 1; }

  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  cd "$state" || exit
  mkdir -p lists/partial archives/partial sources.list.d
  touch status
  echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages,Sources]" \
    "$mirror ${2:-$codename} main" >sources.list
  # As root, apt would download as a user of its own, who cannot write to this folder.
  apt=(apt-get -qq -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/sources.list.d"
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3)
  # The system's hooks would act on the system's own caches.
  printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >no-hooks.conf
  "${apt[@]}" -c no-hooks.conf --error-on=any update
}
