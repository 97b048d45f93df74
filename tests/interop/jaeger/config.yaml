# Jaeger with its spans in lastn. It listens on loopback, and reports nothing about itself.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none

extensions:
  jaeger_storage:
    backends:
      lastn:
        cassandra:
          schema:
            keyspace: jaeger
            create: true
          connection:
            servers: ["127.0.0.1:${env:INTEROP_PORT:-9042}"]
            tls:
              insecure: true
  jaeger_query:
    storage:
      traces: lastn
    http:
      endpoint: 127.0.0.1:${env:QUERY_PORT:-16686}
    grpc:
      endpoint: 127.0.0.1:${env:QUERY_GRPC_PORT:-16685}

receivers:
  otlp:
    protocols:
      http:
        endpoint: 127.0.0.1:${env:OTLP_PORT:-4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: lastn
