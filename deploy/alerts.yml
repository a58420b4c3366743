# Prometheus rules for a job named edgepacb that scrapes each server's --metrics address.
groups:
  - name: edgepacb
    rules:
      - alert: EdgepacbDown
        expr: up{job="edgepacb"} == 0 or edgepacb_healthy == 0
        for: 2m
        annotations:
          summary: The server is not labelling frames; its /health says why.
      - alert: EdgepacbDrift
        expr: edgepacb_drift_alarm == 1
        annotations:
          summary: Audits show more flips than the certificate allows.
      - alert: EdgepacbSensorSilent
        expr: time() - edgepacb_sensor_last_heard > 300
        for: 10m
        annotations:
          summary: A sensor has not been heard for 15 minutes.
      - alert: EdgepacbFramesUnlabelled
        expr: increase(edgepacb_sensor_dropped_total[1h]) > 0 or increase(edgepacb_sensor_failed_total[1h]) > 0
        annotations:
          summary: A sensor dropped frames at its spool's limit, or the model failed on some.
