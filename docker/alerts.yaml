# Prometheus alert rules, for a scrape job called item2vec and a shop that retrains every night.
groups:
  - name: item2vec
    rules:
      - alert: Item2vecDown
        expr: up{job="item2vec"} == 0 or item2vec_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The service is unreachable or has no model. /health/ready gives the cause." }
      - alert: Item2vecErrors
        expr: sum(rate(item2vec_requests_total{status=~"5.."}[5m])) / sum(rate(item2vec_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Over 1% of requests fail. See the service's log." }
      - alert: Item2vecSlow
        expr: >
          histogram_quantile(0.99, sum by (le) (rate(
            item2vec_request_duration_seconds_bucket{route=~"/(similar|bought-together|recommend|rank|popular|trending).*"}[5m]
          ))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One list in a hundred takes over 50 ms. Add workers or replicas." }
      - alert: Item2vecFallbacks
        expr: sum(rate(item2vec_fallbacks_total[30m])) / sum(rate(item2vec_lists_total[30m])) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Most lists are best sellers, because nothing in the query is known." }
      - alert: Item2vecUnknownIds
        expr: sum(rate(item2vec_unknown_ids_total[30m])) / sum(rate(item2vec_query_ids_total[30m])) > 0.2
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Over a fifth of the ids are unknown. Do the pages and the export use the same ones?" }
      - alert: Item2vecReloadFailing
        expr: item2vec_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The store is unreachable, or something in it is lost or unusable. /model has the cause." }
      - alert: Item2vecEventLogFailing
        expr: item2vec_event_log_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The event log is full or out of reach, so events are refused. /model has the cause." }
      - alert: Item2vecWebhookRefused
        # The second term covers a refusal before an instance's first scrape, which `increase` cannot see.
        expr: >
          increase(item2vec_webhook_refusals_total[1h]) > 0
          or (item2vec_webhook_refusals_total > 0 unless last_over_time(item2vec_webhook_refusals_total[1d] offset 1h))
        labels: { severity: critical }
        annotations:
          summary: >-
            A Shopify delivery was refused in the last hour. Shopify retries for 4 hours, and may then delete the webhook.
            item2vec_requests_total has the status; for 401, check ITEM2VEC_SHOPIFY_SECRET.
      - alert: Item2vecTrainingFailed
        expr: item2vec_last_training_outcome{outcome=~"failed|refused"} == 1
        labels: { severity: warning }
        annotations: { summary: "The last training published nothing. See the trainer's log." }
      - alert: Item2vecModelOld
        expr: item2vec_model_age_seconds > 2 * 86400
        labels: { severity: warning }
        annotations: { summary: "The model is over two days old. Is the trainer running, or is a hold in force?" }
      - alert: Item2vecExportFrozen
        expr: item2vec_newest_event_age_seconds > 3 * 86400
        labels: { severity: warning }
        annotations: { summary: "The newest order trained on is over three days old. Is the export still written?" }
