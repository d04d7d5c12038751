# The console and the API. Only taggers can answer /v1/tag.
apiVersion: v1
kind: Service
metadata:
  name: spanstream
spec:
  selector: {app.kubernetes.io/name: spanstream, app.kubernetes.io/component: tagger}
  # Each process counts the console's live texts in its own way.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8080, targetPort: http}
