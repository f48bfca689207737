apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  labels: {app.kubernetes.io/part-of: nodetune}
  annotations:
    # A group under k8s.io needs this, and upstream's approval is of upstream's schema.
    api-approved.kubernetes.io: unapproved, a compatible schema that nodetune ships
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Pinned by
          type: string
          jsonPath: .attributes[?(@.name=="nodetune.io/pinned-by")].value
        - name: Policy
          type: string
          jsonPath: .attributes[?(@.name=="topologyManagerPolicy")].value
        - name: Scope
          type: string
          jsonPath: .attributes[?(@.name=="topologyManagerScope")].value
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What is left on each NUMA node of the Node of the same name.
          type: object
          required: [zones]
          properties:
            attributes: &attributes
              description: Facts as text, such as the policy and scope by which pods are pinned.
              type: array
              items:
                type: object
                required: [name, value]
                properties: {name: {type: string}, value: {type: string}}
            topologyPolicies:
              description: The older spelling of the policy and scope. Attributes override it.
              type: array
              items: {type: string}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: {type: string, description: "For a NUMA node, node-ID."}
                  type: {type: string, description: "For a NUMA node, Node."}
                  parent: {type: string}
                  attributes: *attributes
                  costs:
                    description: The distance to each zone.
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties: {name: {type: string}, value: {type: integer, format: int64}}
                  resources:
                    description: What the zone has, what pods may use, and what is still free.
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name: {type: string}
                        capacity: &quantity
                          x-kubernetes-int-or-string: true
                          pattern: '^[-+]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?$'
                        allocatable: *quantity
                        available: *quantity
