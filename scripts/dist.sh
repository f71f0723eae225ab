#!/bin/sh
# Builds the release archives and their checksums into dist/.
# Usage: scripts/dist.sh VERSION
set -eu
cd "$(dirname "$0")/.."

version=${1:?usage: scripts/dist.sh VERSION}
rm -rf dist
for os in linux darwin; do
	for arch in amd64 arm64; do
		name=runnel_${version}_${os}_$arch
		mkdir -p "dist/$name"
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
			go build -trimpath -ldflags "-s -w -X main.version=$version" -o "dist/$name/runnel" ./cmd/runnel
		cp LICENSE internal/model/catalog/LICENSE.litellm README.md "dist/$name"
		tar -C dist -czf "dist/$name.tar.gz" "$name"
		rm -r "dist/$name"
	done
done
cd dist
shasum -a 256 -- *.tar.gz | tee SHA256SUMS
