{{- if not .Values.existingSecret }}
{{- $name := include "backstay.secretName" . }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name | quote }}
  labels: {{- include "backstay.labels" . | nindent 4 }}
{{- /* An upgrade keeps it, or a replacement couldn't join the pods that have the old one. */}}
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
{{- $key := genPrivateKey "ecdsa" }}
{{- $pair := genSelfSignedCertWithKey "backstay-job" nil (list "backstay-job") 3650 $key }}
data:
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
{{- end }}
{{- end }}
