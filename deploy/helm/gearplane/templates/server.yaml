{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $context := dict "root" . "component" "server" "port" 8700 }}
{{- if and (gt (int $server.replicas) 1) (not (and $server.postgres $server.etcd)) }}
{{- fail "server.replicas above 1 needs server.postgres and server.etcd" }}
{{- end }}
{{- $isStateless := and $server.postgres $server.etcd }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gearplane.metadata" $context | nindent 2 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    type: {{ if $isStateless }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels: {{- include "gearplane.selectorLabels" $context | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gearplane.selectorLabels" $context | nindent 8 }}
    spec:
      {{- include "gearplane.podSettings" $context | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds 30 }}
      containers:
        - {{- include "gearplane.containerSettings" $context | nindent 10 }}
          command:
            - gearplane
            - serve
            - --host=0.0.0.0
            - --port=8700
            {{- with $server.etcd }}
            - {{ print "--etcd=" (join "," .) | quote }}
            {{- end }}
            {{- with $server.publicUrl }}
            - {{ print "--public-url=" . | quote }}
            {{- end }}
            {{- with $server.trustedProxy }}
            - {{ print "--trusted-proxy=" . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8700}
          envFrom:
            - secretRef: {name: {{ required "secretName is required" .Values.secretName | quote }}}
          env:
            # A subdirectory, which the server can own and make private.
            - {name: GEARPLANE_DATA_DIR, value: /data/server}
            {{- if $server.postgres }}
            # Named, so that a Secret without it stops the pod and no SQLite file is used by accident.
            - name: GEARPLANE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: GEARPLANE_DATABASE_URL}
            {{- end }}
            {{- with $server.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- with $server.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: data
          {{- if $isStateless }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "gearplane.name" $context }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- with $server.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
{{ include "gearplane.serviceAndBudget" $context }}
{{- if not $isStateless }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gearplane.metadata" $context | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # it may hold the database
spec:
  accessModes: [ReadWriteOnce]
  {{- with $server.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $server.storage.size }}}
{{- end }}
{{- end }}
