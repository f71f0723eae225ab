#!/bin/sh
# Fails unless the generated Go code is exactly what `make generate` would write.
# It leaves the working tree alone.
set -eu
cd "$(dirname "$0")/.."

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
.tools/bin/buf generate --output "$fresh"

# Going over both sets of files also catches code whose .proto file is gone.
{
	find proto -name '*.pb.go'
	(cd "$fresh" && find proto -name '*.pb.go')
} | sort -u | while read -r file; do
	if ! cmp -s "$file" "$fresh/$file"; then
		echo "$file is out of date: run 'make generate'" >&2
		exit 1
	fi
done
