"""How each of Ollama's own lines starts, in pieces for patterns and for their samples."""

TIME = r"[\w:.+/-]{1,40}"
MESSAGE = r" level=\w{1,8} source=\w{1,40}\.go:\d+ msg="
SAMPLE = "time=2026-12-01T10:00:00.000Z level=INFO source="
