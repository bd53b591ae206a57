apiVersion: v2
name: sample
description: Two services with weftls sidecars, of which one calls the other over HTTP
version: 0.2.0
# The first version in which an init container can be a sidecar by default.
kubeVersion: ">=1.29.0-0"
