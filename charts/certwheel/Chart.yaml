apiVersion: v2
name: certwheel
description: Rotates TLS certificates and their CA, and proves that the new one is served.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
