apiVersion: v1
kind: Service
metadata:
  {{- include "kuberule.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "kuberule.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.admission.enabled }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
