#!/bin/sh
# Checks what can be checked of deploy/ without a container engine or a cluster.
# Needs: docker compose (or COMPOSE=docker-compose), hadolint, kubectl, kubernetes-validate, promtool
# and shellcheck.
set -eu
cd "$(dirname "$0")"

hadolint Dockerfile
shellcheck kubernetes/start-redis.sh
REDIS_PASSWORD=x POSTGRES_PASSWORD=x OPENAI_API_KEY=x ${COMPOSE:-docker compose} -f compose/compose.yaml config --quiet
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
kubectl kustomize kubernetes >"$scratch/all.yaml"
kubernetes-validate --strict "$scratch/all.yaml"
promtool check rules prometheus/alerts.yaml
promtool test rules prometheus/alerts_test.yaml
