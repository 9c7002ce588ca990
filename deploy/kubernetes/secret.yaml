# A template: Ringlet refuses to start with the placeholder, which is too short. See docs/deploy.md.
apiVersion: v1
kind: Secret
metadata:
  name: ringlet
stringData:
  secret: replace-me
  # Optional:
  # api-key: the bearer token that clients must send
  # hf-token: for gated and private models
