apiVersion: v1
kind: ConfigMap
metadata: {name: file, namespace: shop, labels: {greet: "yes"}}
data: {name: "{{ as written }}"}
