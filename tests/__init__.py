import robeval  # noqa: F401 (it turns the telemetry of onnxruntime off, before any test imports that)
