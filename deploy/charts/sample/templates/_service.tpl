{{/* A service, its account, and a sidecar with the given routes. */}}
{{- define "service" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}-routes
data:
  routes.toml: |
    ca = {{ quote .top.Values.ca }}
    ca-fingerprint = {{ required "set fingerprint to what `weftls ca fingerprint` prints" .top.Values.fingerprint | quote }}
    token-file = "/token/token"
    identity = "/identity/weftls"
    status = "http://:{{ .status }}"
    shutdown-timeout = "25s"
    {{- .routes | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
spec:
  selector:
    matchLabels: {app: {{ .name }}}
  template:
    metadata:
      labels: {app: {{ .name }}}
    spec:
      serviceAccountName: {{ .name }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # This policy makes it a sidecar, which starts before the service and stops after it.
        - name: weftls
          restartPolicy: Always
          image: {{ required "set image to one that deploy/image/build.sh has made" .top.Values.image | quote }}
          args: [run, --config, /routes/routes.toml]
          ports:
            - {name: status, containerPort: {{ .status }}}
          # The service starts once this passes. So it cannot be /_status, which waits for the service.
          startupProbe:
            httpGet: {path: /_metrics/prometheus, port: status}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /_metrics/prometheus, port: status}
            timeoutSeconds: 5
          {{- with .ready }}
          readinessProbe:
            httpGet: {path: {{ . }}, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- end }}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: routes, mountPath: /routes, readOnly: true}
            - {name: token, mountPath: /token, readOnly: true}
            - {name: identity, mountPath: /identity}
      containers:
        - name: {{ .name }}
          image: {{ quote .top.Values.python }}
          command: [python3, -c, {{ .top.Files.Get (printf "files/%s.py" .name) | toJson }}]
          securityContext: *restricted
      volumes:
        - name: routes
          configMap: {name: {{ .name }}-routes}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: weftls, expirationSeconds: 600}
        # The pod's key stays in memory, and ends with the pod.
        - name: identity
          emptyDir: {medium: Memory}
{{- end }}
