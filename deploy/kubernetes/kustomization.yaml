# Edit spanstream.toml, names.csv and the image below. docs/operations.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tagger.yaml
  - trainer.yaml
  - archiver.yaml
  - service.yaml
  - scaling.yaml
patches:
  - path: pod.patch.yaml
    target:
      kind: Deployment
images:
  - name: spanstream
    newName: registry.example.com/spanstream
    newTag: 0.1.0
configMapGenerator:
  # Its name follows its content, so a change of settings restarts the pods.
  - name: spanstream-settings
    files: [spanstream.toml]
  # Its name stays, so an edit reaches the running pods.
  - name: spanstream-lists
    files: [names.csv]
    options:
      disableNameSuffixHash: true
