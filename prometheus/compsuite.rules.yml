# Example alerts for CompSuite. They take its scrape job to be named `compsuite`.
groups:
  - name: compsuite
    rules:
      - alert: CompSuiteDown
        expr: up{job="compsuite"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "CompSuite on {{ $labels.instance }} does not answer"
          description: "Look at `systemctl status compsuite` and `compsuite status` there."

      - alert: CompSuiteStale
        expr: compsuite_last_seal_age_seconds > compsuite_heartbeat_seconds + 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "CompSuite on {{ $labels.instance }} has sealed nothing for {{ $value | humanizeDuration }}"

      - alert: CompSuiteNotRecording
        expr: compsuite_recording == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The log folder on {{ $labels.instance }} takes no writes"
          description: "Make room on its disk. Recording then goes on by itself."

      - alert: CompSuiteRootLost
        expr: compsuite_root_healthy == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.root }} on {{ $labels.instance }}, or a mount below it, is lost"

      # Fires for 10 minutes from when Prometheus first sees an Error, however long ago it was recorded.
      - alert: CompSuiteErrors
        expr: >-
          compsuite_last_error_timestamp_seconds > 0
          unless compsuite_last_error_timestamp_seconds
          == last_over_time(compsuite_last_error_timestamp_seconds[1d] offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "CompSuite on {{ $labels.instance }} has escalated Errors"
          description: "See them with `compsuite log --severity error --since 1d`."

      - alert: CompSuiteLagging
        expr: compsuite_lag_seconds > 300 and compsuite_ready == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A change on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its record"

      - alert: CompSuiteSinkFailing
        expr: compsuite_sink_failing == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The sink {{ $labels.sink }} on {{ $labels.instance }} is failing"

      - alert: CompSuiteSinkBacklog
        expr: compsuite_sink_backlog > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} Errors on {{ $labels.instance }} have not reached the sink {{ $labels.sink }}"

      - alert: CompSuiteReplicaBehind
        expr: compsuite_replica_lag_seconds > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Commits on {{ $labels.instance }} have waited {{ $value | humanizeDuration }} for the replica"
          description: "`compsuite status` there says why."
