#!/bin/sh
# Installs the third-party programs pinned in e2e/interop into .tools/interop.
# Each part is redone only when its manifest has changed.
set -eu
cd "$(dirname "$0")/.."

from=$PWD/e2e/interop
scripts/need.sh npm python3
mkdir -p .tools/interop
cd .tools/interop

# A manifest's copy is written last, so an interrupted install is tried again.
if ! cmp -s "$from/package-lock.json" installed-package-lock.json; then
	cp "$from/package.json" "$from/package-lock.json" .
	npm ci --no-audit --no-fund --loglevel=error
	cp package-lock.json installed-package-lock.json
fi

# The MCP conformance suite needs Node 22, which is newer than many systems' own.
if [ ! -x node_modules/.bin/node ]; then
	if node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)'; then
		node=$(command -v node)
	elif command -v micromamba >/dev/null; then
		node=$PWD/node22/bin/node
		[ -x "$node" ] || micromamba create --quiet --yes --prefix "$PWD/node22" --channel conda-forge nodejs=22
	else
		echo "The interop tests need Node 22 or newer on PATH, or micromamba to fetch it." >&2
		exit 1
	fi
	ln -sf "$node" node_modules/.bin/node
fi

if ! cmp -s "$from/requirements.txt" installed-requirements.txt; then
	python3 -m venv --clear venv
	venv/bin/pip install --quiet --requirement "$from/requirements.txt"
	cp "$from/requirements.txt" installed-requirements.txt
fi
