apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kuberule.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "kuberule.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kuberule.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "kuberule.name" . }}
      # Service links would add variables that start with KUBERULE_, like those that set flags.
      enableServiceLinks: false
      # Covers a write in flight (--request-timeout) and the release of the Lease.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kuberule
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --configmaps
            - --leader-elect
            - --instance={{ .Values.instance }}
            - --namespace={{ .Release.Namespace }}
            - --metrics-addr=0.0.0.0:8080
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.admission.enabled }}
            - --webhook-service={{ include "kuberule.name" . }}
            - --webhook-owner={{ include "kuberule.name" . }}
            {{- end }}
            {{- if .Values.requireAccount }}
            - --require-account
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.admission.enabled }}
            - {name: webhook, containerPort: 9443}
          # Keeps answering the API server until the Service has dropped this Pod.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kuberule.labels" . | nindent 14 }}
      {{- $optional := dict "volumes" .Values.extraVolumes "imagePullSecrets" .Values.image.pullSecrets }}
      {{- range $field, $value := merge $optional (pick .Values "priorityClassName" "nodeSelector" "tolerations") }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kuberule.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kuberule.labels" . | nindent 6 }}
