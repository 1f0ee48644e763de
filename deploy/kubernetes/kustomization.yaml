# Three servers over an external etcd. docs/reference/kubernetes.md has the overlay that names the image, the addresses and the secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, servers.yaml]
