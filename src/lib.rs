//! A Kubernetes controller that keeps a cluster true to rules written in YAML.
