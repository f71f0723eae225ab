# One Postgres, as the history. Runs go on while it restarts; for failover, leave this file out and point the
# Secret runnel-history at a managed service.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: runnel-postgres
spec:
  serviceName: runnel-postgres
  selector:
    matchLabels: {app.kubernetes.io/name: runnel-postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runnel-postgres}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 70
        fsGroup: 70
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
      containers:
        - name: postgres
          image: postgres:17-alpine
          # Each Runnel process opens up to 9 connections, and there may be 20 workers and 2 frontends.
          args: [postgres, -c, max_connections=250, -c, shared_buffers=512MB]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: runnel-history, key: password}}
            - {name: POSTGRES_USER, value: runnel}
            - {name: POSTGRES_INITDB_ARGS, value: --data-checksums}
            # Postgres must own its folder, and the volume's root belongs to root.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports:
            - {name: postgres, containerPort: 5432}
          # The probes use TCP, because the server that sets up a new volume listens only on the socket.
          readinessProbe:
            exec: {command: [pg_isready, -q, -h, 127.0.0.1, -U, runnel]}
            periodSeconds: 2
          # The status 1 is that of a server which is recovering from a crash, and must be left to finish.
          livenessProbe:
            exec: {command: [sh, -c, "pg_isready -q -h 127.0.0.1 -U runnel; test $? -le 1"]}
            timeoutSeconds: 5
            failureThreshold: 6
          startupProbe:
            exec: {command: [pg_isready, -q, -h, 127.0.0.1, -U, runnel]}
            periodSeconds: 2
            failureThreshold: 900
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: history, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
  volumeClaimTemplates:
    - metadata: {name: history}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: runnel-postgres
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: runnel-postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: runnel-postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: runnel-postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: runnel}
      ports:
        - port: 5432
