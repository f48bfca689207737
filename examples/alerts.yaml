# Prometheus alert rules for nodetune's agent. Adjust the thresholds to your services.
groups:
  - name: nodetune
    rules:
      - alert: NodetuneServiceWaitsForCpu
        expr: nodetune_pressure_worst_ratio{class!="reclaimed", resource="cpu"} > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.class }} pod on {{ $labels.instance }} waits for a CPU, or for its quota.
          description: Run `nodetune why NAMESPACE/POD` for the slow pod.
      - alert: NodetuneServiceWaitsForMemory
        expr: nodetune_pressure_worst_ratio{class!="reclaimed", resource="memory"} > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.class }} pod on {{ $labels.instance }} waits for memory.
          description: Run `nodetune why NAMESPACE/POD` for the slow pod.
      - alert: NodetuneServiceWaitsForDisk
        expr: nodetune_pressure_worst_ratio{class!="reclaimed", resource="io"} > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.class }} pod on {{ $labels.instance }} waits for a disk.
          description: Run `nodetune why NAMESPACE/POD` for the slow pod.
      - alert: NodetuneBatchStarves
        expr: >-
          rate(nodetune_pressure_stalled_seconds_total{class="reclaimed"}[10m])
          / ignoring (resource) group_left () (nodetune_pods{class="reclaimed"} > 0) > 0.9
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Batch pods on {{ $labels.instance }} do little but wait for {{ $labels.resource }}.
          description: Offer less batch capacity there, or enlarge the reclaimed pool.
      - alert: NodetuneCannotRepair
        expr: nodetune_faults > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot repair some drift.
          description: Run `nodetune status NODE`, or `nodetune verify`.
