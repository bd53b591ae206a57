# For `promtool test rules`. Each alert fires for the instance `bad` alone.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'weftls_certificate_expiry_timestamp_seconds{instance="bad"}', values: 18000+300x900}
      - {series: 'weftls_certificate_expiry_timestamp_seconds{instance="good"}', values: 25200+300x900}
      - {series: 'weftls_ca_issuer_expiry_timestamp_seconds{instance="bad"}', values: 7000000+0x900}
      - {series: 'weftls_ca_issuer_expiry_timestamp_seconds{instance="good"}', values: 9000000+0x900}
      - {series: 'weftls_handshakes_total{instance="bad",result="policy"}', values: 0+1x900}
      - {series: 'weftls_handshakes_total{instance="good",result="policy"}', values: 7+0x900}
      - {series: 'weftls_handshakes_total{instance="good",result="ok"}', values: 0+1x900}
      - {series: 'weftls_reload_failing{instance="bad"}', values: 1+0x900}
      - {series: 'weftls_reload_failing{instance="good"}', values: 0+0x900}
      - {series: 'weftls_issuers_without_crl{instance="bad"}', values: 1+0x900}
      - {series: 'weftls_issuers_without_crl{instance="good"}', values: 0+0x900}
      - {series: 'weftls_crls_unmatched{instance="bad"}', values: 1+0x900}
      - {series: 'weftls_crls_unmatched{instance="good"}', values: 0+0x900}
      - {series: 'weftls_looma_reuses_refused_total{instance="bad"}', values: 1+0x900}
      - {series: 'weftls_looma_reuses_refused_total{instance="good"}', values: 0+0x900}
      - {series: 'weftls_target_up{instance="bad"}', values: 0+0x900}
      - {series: 'weftls_target_up{instance="good"}', values: 1+0x900}
      - {series: 'weftls_ca_store_up{instance="bad"}', values: 0+0x900}
      - {series: 'weftls_ca_store_up{instance="good"}', values: 1+0x900}
      - {series: 'weftls_ca_kubernetes_up{instance="bad"}', values: 0+0x900}
      - {series: 'weftls_ca_kubernetes_up{instance="good"}', values: 1+0x900}
    promql_expr_test:
      - expr: count by (instance, alertstate) (ALERTS)
        eval_time: 73h
        exp_samples: [{labels: '{instance="bad",alertstate="firing"}', value: 10}]
