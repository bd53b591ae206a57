# Alerts for weftls. Add this file to `rule_files`, and scrape /_metrics/prometheus on each status port.
groups:
  - name: weftls
    rules:
      # A quarter of the default lifetime of a day. Scale it if your certificates last longer or shorter.
      - alert: WeftlsRenewalStalled
        expr: weftls_certificate_expiry_timestamp_seconds - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within six hours.
      - alert: WeftlsReloadFailing
        expr: weftls_reload_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its files or reach the CA. The old credentials still serve."
      - alert: WeftlsTargetDown
        expr: weftls_target_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.target }} at {{ $labels.address }}."
      - alert: WeftlsIssuerWithoutCrl
        expr: weftls_issuers_without_crl > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} admits peers from an issuer whose revocations it cannot see."
      # It rises for up to two certificate lifetimes around a rotation.
      - alert: WeftlsCrlUnmatched
        expr: weftls_crls_unmatched > 0
        for: 3d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a CRL from a CA that it does not know."
      - alert: WeftlsClassicalPeerRefused
        expr: increase(weftls_handshakes_total{result="policy"}[15m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing a peer that is not post-quantum."
      - alert: WeftlsOneTimeKeyReused
        expr: weftls_looma_reuses_refused_total > 0
        labels: {severity: critical}
        annotations:
          summary: A peer of {{ $labels.instance }} was cloned, or its keys were stolen.
      - alert: WeftlsCaStoreDown
        expr: weftls_ca_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The CA {{ $labels.instance }} cannot use its store, so it issues nothing.
      - alert: WeftlsCaCannotCheckPods
        expr: weftls_ca_kubernetes_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The CA {{ $labels.instance }} cannot check Kubernetes tokens, so pods get no certificates.
      - alert: WeftlsCaExpiring
        expr: weftls_ca_issuer_expiry_timestamp_seconds - time() < 90 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate in the chain of the CA {{ $labels.instance }} expires within 90 days.
