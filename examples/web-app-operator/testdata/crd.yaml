apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webapps.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: WebApp, plural: webapps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: URL, type: string, jsonPath: .status.url}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                port: {type: integer, minimum: 1, maximum: 65535, description: Defaults to 8080.}
                replicas: {type: integer, minimum: 0, description: Leave it out to let an autoscaler decide.}
                host: {type: string, description: Adds an Ingress for this host.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
