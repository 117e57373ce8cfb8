"""Spans and metrics, through OpenTelemetry's own SDK."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sts_sdk import NotFound
from sts_sdk.interop import instrument
from tests.support.scripted import error
from tests.support.witness import boto3_client


class Recorded:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        self.providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([self._metrics])}
        self.providers["tracer_provider"].add_span_processor(SimpleSpanProcessor(self._spans))
        self.span = self.providers["tracer_provider"].get_tracer("app").start_as_current_span

    def spans(self):
        return {span.name: span for span in self._spans.get_finished_spans()}

    def points(self):
        [scope] = self._metrics.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for metric in scope.metrics}


def test_spans_nest_under_the_callers_and_metrics_name_no_user(minio, name):
    recorded = Recorded()
    boto3_client(minio).create_bucket(Bucket=name)
    with minio.blocking_client("alice") as client:
        instrument(client, **recorded.providers)
        with recorded.span("request"):
            bucket = client.bucket(name)
            bucket.put("alice/é", b"x")
            with pytest.raises(NotFound):
                bucket.get("alice/missing")
        spans, points, keys = recorded.spans(), recorded.points(), client.credentials()
    names = {span.context.span_id: span.name for span in spans.values()}
    parents = {span.name: names[span.parent.span_id] for span in spans.values() if span.parent}
    assert parents == dict.fromkeys(["STS.AssumeRoleWithWebIdentity", "S3.PutObject", "S3.GetObject"], "request")
    put, get = spans["S3.PutObject"].attributes, spans["S3.GetObject"]
    assert (put["aws.s3.bucket"], put["aws.s3.key"], put["http.response.status_code"]) == (name, "alice/é", 200)
    assert (get.status.is_ok, get.attributes["error.type"]) == (False, "NotFound")
    assert keys.session_token not in "".join(span.to_json() for span in spans.values())
    assert [point.value for point in points["sts_sdk.cache.identities"]] == [1]
    assert [point.value for point in points["http.client.open_connections"]] == [0, 2]
    assert sum(point.count for point in points["rpc.client.call.duration"]) == 3
    for point in points["rpc.client.call.duration"]:
        assert point.attributes["rpc.system.name"] == "aws-api"
        endpoint = minio.sts_endpoint if point.attributes["rpc.service"] == "STS" else minio.endpoint
        assert endpoint.endswith(f":{point.attributes['server.port']}")
    assert "alice" not in repr(points)


@pytest.mark.usefixtures("quick_retries")
async def test_retries_stay_in_one_span_and_clients_add_up(server):
    recorded = Recorded()
    for client in (server.client(), server.client()):
        instrument(client, **recorded.providers)
        server.s3.append(error(503, "SlowDown"))
        await client.bucket("box").get("k")
    span = recorded.spans()["S3.GetObject"]
    assert (span.status.is_ok, span.attributes["http.request.resend_count"]) == (True, 1)
    assert [point.value for point in recorded.points()["sts_sdk.retries"]] == [2]
