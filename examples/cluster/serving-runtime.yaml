# This has not been run. Push the Containerfile's image to your registry, and name it below.
# The InferenceService's storageUri is a folder with the model files and this xnnd.json, in which NAME is its own name:
#   { "http": { "listen": "0.0.0.0:8080", "hosts": ["*"] }, "drain_ms": 10000,
#     "models": { "NAME": { "path": "model.onnx" } } }
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: xnnd
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: xnnd
      autoSelect: true
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example.org/xnnd:latest
      args: [--config, /mnt/models/xnnd.json]
      ports:
        - containerPort: 8080
          protocol: TCP
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
      resources:
        requests: { cpu: "1", memory: 128Mi }
        limits: { cpu: "1", memory: 512Mi }
