#!/bin/sh
# Type-checks and lints the console with the tools pinned in api/web/tools, which it installs
# into .tools/console.
# Usage: scripts/lint-console.sh [--write | --install]
#   --write    also formats the files and applies safe fixes
#   --install  only installs; the browser test needs the same tools
set -eu
cd "$(dirname "$0")/.."

web=$PWD/api/web
tools=$PWD/.tools/console
scripts/need.sh npm
mkdir -p "$tools"

# The manifest's copy is written last, so an interrupted install is tried again.
if ! cmp -s "$web/tools/package-lock.json" "$tools/installed-package-lock.json"; then
	cp "$web/tools/package.json" "$web/tools/package-lock.json" "$tools"
	(cd "$tools" && npm ci --no-audit --no-fund --loglevel=error)
	cp "$tools/package-lock.json" "$tools/installed-package-lock.json"
fi
[ "${1:-}" != --install ] || exit 0

cd "$web"
"$tools/node_modules/.bin/biome" check --error-on-warnings "$@"
"$tools/node_modules/.bin/tsc" --project tools/tsconfig.json
