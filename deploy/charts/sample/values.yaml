# Required: an image from deploy/image/build.sh, and what `weftls ca fingerprint` prints.
image: ""
fingerprint: ""

# These must agree with the chart weftls-ca.
ca: weftls-ca.weftls.svc:7443
trustDomain: cluster.local

# The two services are a few lines of Python.
python: docker.io/library/python:3-slim
