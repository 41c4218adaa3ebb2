setup:
  rules: [stamps.yaml]
---
scenario: a stamp is no change, but is renewed with one
given:
  ConfigMap/it: {metadata: {labels: {stamp: ""}}, data: {a: one}}
steps:
  - advance: 48h
  - restart
  - writes: 0
  - change: {ConfigMap/it: {data: {unrelated: change}}}
  - writes: 0
  - expect:
      ConfigMap/it: {metadata: {annotations: {at: "2030-01-01T00:00:00Z"}}}
      ConfigMap/copy: {data: {day: copied on 2030-01-01}}
  - change: {ConfigMap/it: {data: {a: two}}}
  - expect:
      ConfigMap/it: {metadata: {annotations: {seen: two, at: "2030-01-03T00:00:00Z"}}}
      ConfigMap/copy: {data: {a: two, day: copied on 2030-01-03}}
  - change: {ConfigMap/it: {metadata: {labels: {stamp: null}}}}
  - expect: {ConfigMap/it: {metadata: {annotations: null}}}
---
scenario: an edit writes a stamp only where it is missing
given:
  ConfigMap/it: {metadata: {labels: {once: ""}}}
steps:
  - advance: 1h
  - restart
  - expect: {ConfigMap/it: {data: {at: "2030-01-01T00:00:00Z"}}}
  - change: {ConfigMap/it: {data: {at: null}}}
  - expect: {ConfigMap/it: {data: {at: "2030-01-01T01:00:00Z"}}}
---
scenario: a fresh time replaces an earlier one
given:
  ConfigMap/it: {metadata: {labels: {fresh: ""}}, data: {at: long ago}}
steps:
  - advance: 1h
  - change: {ConfigMap/it: {data: {request: touch}}}
  - expect: {ConfigMap/it: {data: {at: "2030-01-01T01:00:00Z", request: null}}}
---
scenario: one-way actions run once at each scheduled time, and held ones all the time
given:
  ConfigMap/it: {metadata: {labels: {hourly: ""}}, data: {runs: "0"}}
steps:
  - advance: 59m59s
  - expect: {ConfigMap/it: {metadata: {labels: {scheduled: "true"}}, data: {runs: "0"}}}
  - advance: 1s
  - expect: {ConfigMap/it: {data: {runs: "1", at: "2030-01-01T01:00:00Z"}}}
  - restart
  - change: {ConfigMap/it: {data: {unrelated: change}}}
  - advance: 2h
  - expect: {ConfigMap/it: {data: {runs: "3", at: "2030-01-01T03:00:00Z"}}}
---
scenario: missed times are skipped
given:
  ConfigMap/it: {metadata: {labels: {hourly: ""}}, data: {runs: "0"}}
steps:
  - stop
  - advance: 3h10s
  - start
  - expect: {ConfigMap/it: {data: {runs: "0"}}}
  - advance: 1h
  - expect: {ConfigMap/it: {data: {runs: "1"}}}
---
scenario: a rule without a watch keeps its schedule, and what comes later waits for the next time
given:
  ConfigMap/a: &scratch {metadata: {labels: {scratch: ""}}}
steps:
  - advance: 2h29m
  - expect: {ConfigMap/a: {}}
  - advance: 1m
  - absent: ConfigMap/a
  - give: {ConfigMap/b: *scratch}
  - advance: 23h59m
  - expect: {ConfigMap/b: {}}
  - advance: 1m
  - absent: ConfigMap/b
