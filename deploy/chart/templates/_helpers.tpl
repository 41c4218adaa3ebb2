{{/* `kuberule rbac` and `kuberule pack` bind their roles to the ServiceAccount of this name. */}}
{{- define "kuberule.name" -}}
kuberule{{ if ne .Values.instance "default" }}-{{ .Values.instance }}{{ end }}
{{- end }}

{{- define "kuberule.labels" -}}
app.kubernetes.io/name: kuberule
app.kubernetes.io/instance: {{ .Values.instance | quote }}
{{- end }}

{{- define "kuberule.metadata" -}}
name: {{ include "kuberule.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kuberule.labels" . | nindent 2 }}
{{- end }}
