# Required: an image from deploy/image/build.sh.
image: ""
imagePullSecrets: []

# A pod's certificate has the URI spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT, and these DNS names.
trustDomain: cluster.local
dnsNames: ["{account}.{namespace}.svc"]
# The namespaces whose pods may join. With none, all may.
namespaces: []

# A Secret with an intermediate's ca.key, ca.crt and ca.crl, and the root's CRL as root.crl. Without
# one, the CA makes a root of its own. Choose before the first install, because this cannot change later.
issuerSecret: ""

# More than one replica needs both `issuerSecret` and `postgresSecret`.
replicas: 1
# A Secret whose key `url` is postgres://USER:PASSWORD@HOST/DATABASE. Without one, records stay on the volume.
postgresSecret: ""
# The key in that Secret that holds the database's roots. Without one, the image's public roots count.
postgresCacertKey: ""

# Each replica has a volume for the CA's key. Uninstalling the chart leaves it in place.
storage:
  size: 1Gi
  className: ""

# Further flags of `weftls ca serve`, such as ["--valid-for=12h"].
extraArgs: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
