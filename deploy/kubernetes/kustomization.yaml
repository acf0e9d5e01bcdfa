resources: [tickbook.yaml, jobs.yaml]
images:
  # Name the image that you built from the Dockerfile and pushed.
  - {name: tickbook, newName: registry.example.com/tickbook, newTag: latest}
