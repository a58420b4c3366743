#!/bin/sh
# Installs the programs that the tests run and this machine lacks, with its own package manager.
# Each argument is a program, or PROGRAM=PACKAGE where Debian's package has another name.
set -eu
PATH="$PATH:/usr/sbin:/usr/local/sbin"

missing=""
for program in "$@"; do
  command -v "${program%=*}" >/dev/null || missing="$missing ${program#*=}"
done
[ -n "$missing" ] || exit 0

echo "The tests need these programs, which are now installed:$missing"
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
if command -v apt-get >/dev/null; then
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
elif command -v dnf >/dev/null; then
  $as_root dnf install -y -q $(echo "$missing" | sed s/chromium-driver/chromedriver/)
elif command -v brew >/dev/null; then
  brew install $(echo "$missing" | sed s/chromium-driver/chromedriver/)
else
  echo "This machine has none of apt-get, dnf and brew. Install them yourself, and run this again." >&2
  exit 1
fi
