{{- define "selector" -}}
app.kubernetes.io/name: weftls-ca
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "keySource" -}}
{{ if .Values.issuerSecret }}secret{{ else }}generated{{ end }}
{{- end }}

{{/* What both containers have. */}}
{{- define "container" -}}
image: {{ required "set image to one that deploy/image/build.sh has made" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
resources: {{ toJson .Values.resources }}
{{- with .Values.postgresSecret }}
env:
  - name: WEFTLS_CA_STORE
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: url}
{{- end }}
volumeMounts:
  - {name: data, mountPath: /data}
  {{- if .Values.issuerSecret }}
  - {name: issuer, mountPath: /issuer, readOnly: true}
  {{- end }}
  {{- if .Values.postgresCacertKey }}
  - {name: postgres, mountPath: /postgres, readOnly: true}
  {{- end }}
{{- end }}

{{- define "directory" -}}
- --dir=/data/ca
{{- if .Values.postgresCacertKey }}
- --store-cacert=/postgres/ca.crt
{{- end }}
{{- end }}

{{/* Refuses what would leave replicas with different keys or different records. */}}
{{- define "checks" -}}
{{- if and (gt (int .Values.replicas) 1) (not (and .Values.issuerSecret .Values.postgresSecret)) }}
{{- fail "several replicas need issuerSecret and postgresSecret, to share one key and one set of records" }}
{{- end }}
{{- if and .Values.postgresCacertKey (not .Values.postgresSecret) }}
{{- fail "postgresCacertKey needs postgresSecret" }}
{{- end }}
{{- $claim := printf "data-%s-0" .Release.Name }}
{{- $source := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim | dig "metadata" "annotations" "weftls/key-source" "" }}
{{- if and $source (ne $source (include "keySource" .)) }}
{{- fail (printf "the volume %s already holds this CA's key (%s), so issuerSecret can be neither added nor removed" $claim $source) }}
{{- end }}
{{- end }}
