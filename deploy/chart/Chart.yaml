apiVersion: v2
name: kuberule
description: A controller that keeps a cluster true to rules written in YAML
type: application
version: 0.1.0
appVersion: 0.1.0
