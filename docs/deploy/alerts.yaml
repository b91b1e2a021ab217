# Scrape /metrics of each registry, reconciler and gateway, in jobs whose names start with pinfold.
# Every registry reports the same totals, hence `max`. No label names a tenant: `pinfold status` does.
groups:
  - name: pinfold-registry
    rules:
      - alert: PinfoldProcessDown
        expr: up{job=~"pinfold.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: PinfoldRegistryDown
        expr: absent(pinfold_outbox_events)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No registry can read the database. Nothing can be revoked.}
      - alert: PinfoldHistoryForked
        expr: max(pinfold_forked_tenants) > 0
        labels: {severity: critical}
        annotations: {summary: The database is behind what clients hold. Run `pinfold recover`.}
      - alert: PinfoldOutboxStuck
        expr: max(pinfold_outbox_oldest_event_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations: {summary: Changes are not being pushed. Check the reconciler and NATS.}
      - alert: PinfoldJobFailing
        expr: sum by (job_name) (increase(pinfold_job_failures_total[15m])) > 1
        labels: {severity: warning}
        annotations: {summary: "The reconciler's {{ $labels.job_name }} job keeps failing"}
      - alert: PinfoldUpstreamDrifted
        expr: max(pinfold_drifted_entries) > 0
        labels: {severity: warning}
        annotations: {summary: An upstream is no longer what was approved. Review the pending version.}
      - alert: PinfoldProbesFailing
        expr: max(pinfold_failing_probes) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: An upstream cannot be probed. Its drift would go unseen.}
      - alert: PinfoldCardsExpiring
        expr: max(pinfold_expiring_cards + pinfold_expired_cards) > 0
        labels: {severity: warning}
        annotations: {summary: "An approved card expires. Sign it again, or withdraw it."}

  - name: pinfold-gateways
    rules:
      - alert: PinfoldGatewaySilent
        expr: max(pinfold_silent_gateways) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A gateway has no instance that reports.}
      - alert: PinfoldGatewayBehind
        expr: max(pinfold_gateway_lag_revisions) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A gateway is behind. It may still serve what was revoked.}
      - alert: PinfoldGatewayOutOfTouch
        expr: pinfold_gateway_snapshot_age_seconds > 300
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} hears of no change, revocations included"}
      - alert: PinfoldGatewayNotConverged
        expr: pinfold_gateway_converged == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot apply its routes"}
      - alert: PinfoldRoutesRefused
        expr: pinfold_gateway_refused_routes > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refuses {{ $value }} approved routes"}
      - alert: PinfoldUpstreamsFailing
        expr: >-
          sum(rate(pinfold_gateway_requests_total{outcome=~"upstream_unreachable|upstream_failed|upstream_silent"}[5m]))
          / sum(rate(pinfold_gateway_requests_total{protocol!="sync"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: More than 5% of calls fail at their upstream. The access log names the routes.}
