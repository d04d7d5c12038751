# What the three roles have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Longer than kafka.drain_seconds.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # Or a service's variables could be taken for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spanstream
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: spanstream-store, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          # A large list is read before the port opens.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          volumeMounts:
            - {name: settings, mountPath: /etc/spanstream/settings, readOnly: true}
            - {name: lists, mountPath: /etc/spanstream/lists, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/spanstream, readOnly: true}
            - {name: home, mountPath: /var/lib/spanstream}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: spanstream-settings}}
        - {name: lists, configMap: {name: spanstream-lists}}
        - {name: secrets, secret: {secretName: spanstream}}
        - {name: home, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
