{{- define "ledger.routes" }}
[server.ledger]
protocol = "http"
listen = ":8443"
target = "127.0.0.1:8080"
allow-uri = "spiffe://{{ .Values.trustDomain }}/ns/{{ .Release.Namespace }}/sa/orders"
{{- end }}
{{- include "service" (dict "top" . "name" "ledger" "routes" (include "ledger.routes" .) "status" 6060 "ready" "/_status/server/ledger") }}
---
# With no address of its own, its name has one for each pod, and callers spread their requests over those.
apiVersion: v1
kind: Service
metadata:
  name: ledger
spec:
  clusterIP: None
  selector: {app: ledger}
  ports:
    - {name: https, port: 8443}
