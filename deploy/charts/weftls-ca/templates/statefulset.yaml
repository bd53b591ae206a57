{{- include "checks" . -}}
# A StatefulSet's volumes outlive it, so a reinstall finds the same key.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "selector" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each mount would open the key to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: init
          args:
            - ca
            - init
            - --if-absent
            {{- include "directory" . | nindent 12 }}
            {{- if .Values.issuerSecret }}
            - --from=/issuer
            {{- if .Values.postgresSecret }}
            - --replica-of={{ .Release.Namespace }}/{{ .Release.Name }}
            {{- end }}
            {{- end }}
          {{- include "container" . | nindent 10 }}
      containers:
        - name: ca
          args:
            - ca
            - serve
            {{- include "directory" . | nindent 12 }}
            {{- if .Values.issuerSecret }}
            - --crl=/issuer/root.crl
            {{- end }}
            - --listen=:7443
            - --dns={{ .Release.Name }}.{{ .Release.Namespace }}.svc
            - --status=http://:7060
            - --shutdown-timeout=25s
            - --kubernetes-api=https://kubernetes.default.svc
            - --kubernetes-cacert=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
            - --kubernetes-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
            - {{ print "--kubernetes-trust-domain=" .Values.trustDomain | quote }}
            {{- range .Values.dnsNames }}
            - {{ print "--kubernetes-dns=" . | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - {{ print "--kubernetes-namespace=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: est, containerPort: 7443}
            - {name: status, containerPort: 7060}
          # /_status fails on every replica while the database or the API server is away, though they still serve CRLs.
          readinessProbe:
            httpGet: {path: /_status/serving, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /_metrics/prometheus, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /_metrics/prometheus, port: status}
            timeoutSeconds: 5
          {{- include "container" . | nindent 10 }}
      volumes:
        {{- with .Values.issuerSecret }}
        - name: issuer
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.postgresCacertKey }}
        - name: postgres
          secret:
            secretName: {{ quote $.Values.postgresSecret }}
            items: [{key: {{ quote . }}, path: ca.crt}]
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
        annotations:
          weftls/key-source: {{ include "keySource" . }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
