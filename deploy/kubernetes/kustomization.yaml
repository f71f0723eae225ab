# See docs/operations.md for the three Secrets that these manifests expect.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [api.yaml, worker.yaml, redis.yaml, postgres.yaml]
# Kustomize adds a hash of the content to each ConfigMap's name, so a change to it restarts the pods.
configMapGenerator:
  - name: runnel
    files: [runnel.yaml]
  - name: runnel-redis
    files: [start-redis.sh]
images:
  - name: runnel
    newName: registry.example.com/runnel
    newTag: dev
