apiVersion: v2
name: gearplane
description: Gearplane's control plane and gateway
type: application
version: 0.2.0
appVersion: 0.2.0.dev0
kubeVersion: ">=1.30.0-0" # for the sleep action of preStop
