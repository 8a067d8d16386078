# driftband on PostgreSQL. For SQLite, use a StatefulSet of one replica, with a local volume for `state`.
# Scrape the pods and not a Service, as the job `driftband`.
# Mount settings from a ConfigMap as a folder, without `subPath`, and name the file with --config.
apiVersion: apps/v1
kind: Deployment
metadata: {name: driftband}
spec:
  selector: {matchLabels: {app: driftband}}
  strategy: {type: Recreate} # Old replicas must stop before a new version migrates the ledger.
  template:
    metadata: {labels: {app: driftband}}
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: driftband
          image: driftband
          envFrom:
            - secretRef: {name: driftband}   # DRIFTBAND_TOKEN, DRIFTBAND_METRICS_TOKEN and DRIFTBAND_DATABASE
          ports:
            - {name: http, containerPort: 8790}
          startupProbe: # Allows ten minutes for a migration.
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe: # Never /-/ready, which fails while the database is away. A restart would not help.
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: state, mountPath: /var/lib/driftband}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
