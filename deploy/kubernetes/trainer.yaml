apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanstream-trainer
spec:
  # A second one would stand by.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: trainer}
    spec:
      containers:
        - name: spanstream
          image: spanstream
          args: [run, --config, /etc/spanstream/settings/spanstream.toml, --role, trainer]
          resources:
            # The number of threads follows this limit.
            limits: {cpu: "2", memory: 6Gi}
