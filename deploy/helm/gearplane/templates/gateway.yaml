{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- $context := dict "root" . "component" "gateway" "port" 8710 }}
{{- if not $gateway.providers }}{{ fail "gateway.providers is required" }}{{ end }}
{{- if not (or .Values.server.enabled $gateway.serverUrl) }}
{{- fail "gateway.serverUrl is required when server.enabled is false" }}
{{- end }}
{{- $serverUrl := printf "http://%s:8700" (include "gearplane.name" (dict "root" . "component" "server")) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gearplane.metadata" $context | nindent 2 }}
data:
  providers.yaml: {{ toYaml $gateway.providers | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gearplane.metadata" $context | nindent 2 }}
spec:
  replicas: {{ $gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "gearplane.selectorLabels" $context | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gearplane.selectorLabels" $context | nindent 8 }}
    spec:
      {{- include "gearplane.podSettings" $context | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds $gateway.drainSeconds 10 }}
      containers:
        - {{- include "gearplane.containerSettings" $context | nindent 10 }}
          command:
            - gearplane
            - gateway
            - --host=0.0.0.0
            - --port=8710
            - --workers={{ $gateway.workers }}
            - --drain-s={{ $gateway.drainSeconds }}
            - --providers=/etc/gearplane/providers.yaml
          ports:
            - {name: http, containerPort: 8710}
          {{- with $gateway.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            - {name: GEARPLANE_URL, value: {{ $gateway.serverUrl | default $serverUrl | quote }}}
            - {name: GEARPLANE_NAMESPACE, value: {{ quote $gateway.namespace }}}
            - {name: GEARPLANE_CACHE_DIR, value: /data/cache}
            - name: GEARPLANE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "secretName is required" .Values.secretName | quote }}
                  key: GEARPLANE_AGENT_TOKEN
            {{- with $gateway.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: providers, mountPath: /etc/gearplane, readOnly: true}
            {{- with $gateway.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: providers # a change is applied with no restart
          configMap: {name: {{ include "gearplane.name" $context }}}
        {{- with $gateway.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
{{ include "gearplane.serviceAndBudget" $context }}
{{- end }}
