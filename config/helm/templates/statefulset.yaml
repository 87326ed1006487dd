{{- $name := include "funneld.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "funneld.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-peers
  # Pods start and scale together; an update still takes them one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "funneld.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "funneld.labels" . | nindent 8 }}
        {{- /* Labels are strings, but `--set` gives `true` as a boolean. */}}
        {{- range $key, $value := .Values.podLabels }}
        {{ $key | quote }}: {{ $value | toString | quote }}
        {{- end }}
      annotations:
        checksum/settings: {{ list .Values.config .Values.secrets | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service's variables would look like funneld's own: FUNNELD_PORT and the like.
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: funneld
          image: "{{ required "image.repository is required" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/funneld/config/funneld.toml
            - --funnels=/etc/funneld/config/funnels.json
            - {{ printf "--brokers=%s" (required "kafka.brokers is required" .Values.kafka.brokers) | quote }}
            {{- range required "kafka.topic is required" (.Values.kafka.topic | default "") | toStrings }}
            - {{ printf "--topic=%s" . | quote }}
            {{- end }}
            - {{ printf "--group=%s" (.Values.kafka.group | default $name) | quote }}
            - {{ printf "--store=%s" (include "funneld.store" .) | quote }}
            - --state-dir=/var/lib/funneld/state
            - --memory-budget={{ include "funneld.memoryBudget" . }}
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:9090
            - --advertise=$(POD_NAME).{{ $name }}-peers.{{ .Release.Namespace }}.svc:8080
            - --instance-id=$(POD_NAME)
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # The root file system is read-only, and batch jobs spill.
            - name: TMPDIR
              value: /var/lib/funneld
          envFrom:
            - secretRef:
                name: {{ .Values.secrets.env.existing | default (printf "%s-env" $name) }}
          ports:
            - name: api
              containerPort: 8080
            - name: metrics
              containerPort: 9090
          # /healthz answers from the first moment and all through a restore, so no restore is cut short.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/funneld}
            - {name: config, mountPath: /etc/funneld/config, readOnly: true}
            - {name: secrets, mountPath: /etc/funneld/secrets, readOnly: true}
            {{- if .Values.storeClaim }}
            - {name: store, mountPath: /mnt/store}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: secrets
          secret:
            secretName: {{ .Values.secrets.files.existing | default (printf "%s-files" $name) }}
            defaultMode: 288 # 0440
        {{- with .Values.storeClaim }}
        - name: store
          persistentVolumeClaim:
            claimName: {{ . | quote }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "funneld.selector" . | nindent 14 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.volume.size }}
