#!/bin/sh
# Installs each named program that is missing, with the system's package manager.
# Usage: scripts/need.sh redis-server chromium ...
set -eu

have() { command -v "$1" >/dev/null 2>&1; }

present() {
	case $1 in
	python3) python3 -c 'import ensurepip' 2>/dev/null ;; # Debian ships venv support apart
	postgres) have initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ;;
	*) have "$1" ;;
	esac
}

# packages MANAGER PROGRAM prints the packages that provide the program.
packages() {
	case $1:$2 in
	apt-get:redis-server) echo redis-server ;;
	*:redis-server) echo redis ;;
	apt-get:python3) echo python3 python3-venv ;;
	dnf:postgres) echo postgresql-server ;;
	*:postgres) echo postgresql ;;
	apt-get:sqlite3) echo sqlite3 ;;
	*:sqlite3) echo sqlite ;;
	*:mvn) echo maven ;;
	dnf:ps) echo procps-ng ;;
	*:ps) echo procps ;;
	brew:npm) echo node ;;
	apt-get:luacheck) echo lua-check ;;
	dnf:shellcheck) echo ShellCheck ;;
	dnf:ip) echo iproute ;;
	*:ip) echo iproute2 ;;
	*) echo "$2" ;;
	esac
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

missing=
for program; do
	present "$program" || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

manager=
for candidate in apt-get dnf apk brew; do
	if have "$candidate"; then
		manager=$candidate
		break
	fi
done
if [ -z "$manager" ]; then
	echo "Found none of apt-get, dnf, apk and brew. Please install:$missing" >&2
	exit 1
fi

set --
for program in $missing; do
	for package in $(packages "$manager" "$program"); do
		set -- "$@" "$package"
	done
done

echo "Installing $* with $manager" >&2
case $manager in
apt-get)
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
	;;
dnf) as_root dnf install -y "$@" ;;
apk) as_root apk add "$@" ;;
brew) brew install "$@" ;;
esac
