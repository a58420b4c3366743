#!/usr/bin/env bash
# The Debian packages that the fleet checks need, and an aarch64 Python with the base install under .venv-aarch64.
set -euo pipefail
cd "$(dirname "$0")/../.."

packages=(git haproxy mosquitto prometheus qemu-user-static systemd util-linux
  clang g++ gcc-arm-none-eabi libclang-rt-dev libnewlib-arm-none-eabi qemu-system-arm)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

# Debian has no RTSP server. Without this one, that check is skipped.
if [ ! -x .venv-mediamtx/bin/mediamtx ] && command -v micromamba >/dev/null; then
  micromamba create -q -y -p "$PWD/.venv-mediamtx" -c conda-forge mediamtx=1.17.1
fi

root=$PWD/.venv-aarch64
if [ ! "$root/.ready" -nt constraints.txt ]; then
  rm -rf "$root"
  mkdir -p "$root"/apt/{lists,archives}/partial
  # A private package list, so that the machine's own apt never hears of another architecture.
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$root/apt"
    -o "Dir::Cache=$root/apt" -o Dir::State::status=/dev/null -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
  for deb in "$root"/apt/archives/*.deb; do dpkg -x "$deb" "$root"; done
  rm -r "$root/apt"
  version=$(basename "$(readlink "$root/usr/bin/python3")")
  .venv/bin/pip install -q --target "$root/site" --only-binary :all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    -c constraints.txt chardet imagecodecs msgpack numba numpy pillow python-dateutil pyzmq simplejpeg tifffile pytest
  touch "$root/.ready"
fi
