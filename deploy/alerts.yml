# Prometheus rules for a job named edgepacb that scrapes each server's --metrics address.
# A sensor may move between replicas, so its series are joined across them.
groups:
  - name: edgepacb
    rules:
      # A sensor counts its own drops, and a restarted server shows 0 until it is told the count again. That would look
      # like new drops, so this holds the last count above 0 that a connected sensor reported.
      - record: sensor:edgepacb_dropped:last
        expr: >
          max by (sensor, name) (edgepacb_sensor_dropped_total > 0 unless edgepacb_sensor_sessions == 0)
          or last_over_time(sensor:edgepacb_dropped:last[1d])
          or max by (sensor, name) (edgepacb_sensor_dropped_total)
      - alert: EdgepacbDown
        expr: up{job="edgepacb"} == 0 or edgepacb_healthy == 0
        for: 2m
        annotations:
          summary: The server is not labelling frames; its /health says why.
      - alert: EdgepacbDrift
        expr: edgepacb_drift_alarm == 1
        annotations:
          summary: Audits have nearly emptied the ledger, so the frames are no longer like the calibration's.
      - alert: EdgepacbLedgerLow
        expr: edgepacb_ledger_level >= 2
        for: 10m
        annotations:
          summary: The ledger keeps its promise only by spending many more bytes; calibrate on recent frames.
      - alert: EdgepacbSensorSilent
        expr: time() - max by (sensor, name) (edgepacb_sensor_last_heard) > 300
        for: 10m
        annotations:
          summary: No replica has heard the sensor for 15 minutes.
      # Leave out sensors that send only on events, as in edgepacb_sensor_frames_total{name!="doorbell"}.
      - alert: EdgepacbNoFrames
        expr: >
          sum by (sensor, name) (increase(edgepacb_sensor_frames_total[5m])) == 0
          and time() - max by (sensor, name) (edgepacb_sensor_last_heard) <= 300
        for: 10m
        annotations:
          summary: The sensor is connected, but has had no frame labelled for 15 minutes; check its camera.
      - alert: EdgepacbFramesUnlabelled
        expr: >
          changes(sensor:edgepacb_dropped:last[1h]) > 0
          or sum by (sensor, name) (increase(edgepacb_sensor_failed_total[1h])) > 0
        annotations:
          summary: A sensor dropped frames at its spool's limit, or the model failed on some.
