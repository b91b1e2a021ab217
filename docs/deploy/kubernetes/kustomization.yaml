apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, registry.yaml, reconciler.yaml, gateway.yaml]
images:
  - {name: pinfold, newName: images.example.com/pinfold, newTag: 0.1.0} # where you pushed it
