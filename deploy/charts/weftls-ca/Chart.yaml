apiVersion: v2
name: weftls-ca
description: The weftls CA, which gives pods post-quantum certificates for their service accounts
version: 0.2.0
kubeVersion: ">=1.29.0-0"
