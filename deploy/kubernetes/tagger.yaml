apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanstream-tagger
spec:
  # scaling.yaml sets the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: tagger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: tagger}
    spec:
      containers:
        - name: spanstream
          image: spanstream
          args: [run, --config, /etc/spanstream/settings/spanstream.toml, --role, tagger]
          resources:
            # The number of threads follows this limit.
            limits: {cpu: "2", memory: 1536Mi}
