{{/* Each helper takes a dict of `root` and `component`, which is "server" or "gateway". */}}

{{- define "gearplane.name" -}}
{{ .root.Release.Name | trunc 55 | trimSuffix "-" }}-{{ .component }}
{{- end }}

{{- define "gearplane.selectorLabels" -}}
app.kubernetes.io/name: gearplane
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "gearplane.metadata" -}}
name: {{ include "gearplane.name" . }}
labels:
  {{- include "gearplane.selectorLabels" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "gearplane.podSettings" -}}
{{- $values := index .root.Values .component -}}
automountServiceAccountToken: false
enableServiceLinks: false # they would define GEARPLANE_* variables
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch # so that private files keep their modes
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "gearplane.selectorLabels" . | nindent 8 }}
{{- end }}

{{- define "gearplane.containerSettings" -}}
{{- $image := .root.Values.image -}}
name: {{ .component }}
image: "{{ required "image.repository is required" $image.repository }}:{{ $image.tag | default .root.Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson (index .root.Values .component).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
startupProbe: # allows ten minutes for a migration
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 4
lifecycle:
  preStop:
    sleep: {seconds: {{ .root.Values.preStopSeconds }}}
{{- end }}

{{/* Also takes `port`. */}}
{{- define "gearplane.serviceAndBudget" -}}
apiVersion: v1
kind: Service
metadata: {{- include "gearplane.metadata" . | nindent 2 }}
spec:
  selector: {{- include "gearplane.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- if gt (int (index .root.Values .component).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gearplane.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "gearplane.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
