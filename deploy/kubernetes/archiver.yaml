apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanstream-archiver
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: archiver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: archiver}
    spec:
      containers:
        - name: spanstream
          image: spanstream
          args: [run, --config, /etc/spanstream/settings/spanstream.toml, --role, archiver]
          resources:
            limits: {cpu: 500m, memory: 1Gi}
