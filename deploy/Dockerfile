# From the repository's root:
#   docker build -f deploy/Dockerfile -t runnel .
#   docker build -f deploy/Dockerfile -t runnel:node --build-arg BASE=node:24-alpine .
# The second has Node and npx, for stdio MCP servers.
ARG BASE=alpine:3.22

FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /runnel ./cmd/runnel

# The base cannot be scratch, because the watchdog that stops a dead worker's children needs /bin/sh and sleep.
# hadolint ignore=DL3006
FROM $BASE
# tini reaps the processes that MCP servers leave behind.
# hadolint ignore=DL3018
RUN apk add --no-cache ca-certificates tini && adduser -D -u 65532 runnel
COPY --from=build /runnel /usr/local/bin/runnel
USER 65532:65532
ENV HOME=/home/runnel
WORKDIR /etc/runnel
EXPOSE 7070 7777
ENTRYPOINT ["tini", "--", "runnel"]
CMD ["--help"]
