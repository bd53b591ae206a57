{{- define "orders.routes" }}
[client.ledger]
protocol = "http"
listen = "127.0.0.1:9001"
target = "ledger.{{ .Release.Namespace }}.svc:8443"
verify-uri = "spiffe://{{ .Values.trustDomain }}/ns/{{ .Release.Namespace }}/sa/ledger"
{{- end }}
{{- include "service" (dict "top" . "name" "orders" "routes" (include "orders.routes" .) "status" 6061) }}
