"""The `AWS_*` variables. Every client here has explicit keys and a loopback endpoint."""

import os

import pytest

from item2vec.index.core.errors import StoreError
from item2vec.index.store.backends.aws_environment import check_environment
from item2vec.index.store.backends.bucket import BucketBackend, connect_bucket

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
ENDPOINT = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}


@pytest.mark.parametrize(
    ("name", "value", "overriding_variables"),
    [
        ("AWS_PROFILE", "staging", KEYS),
        ("AWS_DEFAULT_PROFILE", "staging", KEYS),
        ("AWS_CONFIG_FILE", "config", KEYS),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", KEYS),
        ("AWS_USE_FIPS_ENDPOINT", "True", ENDPOINT),
        ("AWS_S3_ENDPOINT", "127.0.0.1:9", ENDPOINT),
    ],
)
def test_a_variable_that_obstore_ignores_is_rejected_unless_it_is_overridden(name, value, overriding_variables):
    with pytest.raises(StoreError, match=name):
        check_environment({name: value})
    check_environment({name: value} | overriding_variables)
    check_environment({name: ""})


def test_connecting_checks_the_variables(relay, monkeypatch):
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    with pytest.raises(StoreError, match="AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
        connect_bucket("s3://shop")
    assert relay.requests == []


@pytest.mark.parametrize(
    ("preferred", "other"), [("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), ("AWS_ENDPOINT_URL", "AWS_ENDPOINT")]
)
def test_the_more_specific_endpoint_gets_the_requests(relay, monkeypatch, preferred, other):
    monkeypatch.setenv(preferred, os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv(other, f"http://{relay.upstream}")
    assert BucketBackend("s3://shop").read_file("probe") == b"x"
    assert relay.requests == [("GET", "/shop/probe", 200)]


@pytest.mark.parametrize(("region", "expected"), [(None, "eu-west-2"), ("eu-north-1", "eu-north-1")])
def test_the_default_region_applies_unless_a_region_is_set(relay, monkeypatch, region, expected):
    signatures = []

    def record_signature(request, status, body):
        signatures.append(request.headers["authorization"])
        return status, body

    relay.intercept = record_signature
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-2")
    monkeypatch.delenv("AWS_REGION")
    if region:
        monkeypatch.setenv("AWS_REGION", region)
    BucketBackend("s3://shop").read_file("probe")
    assert f"/{expected}/s3/" in signatures[0]


def test_buckets_with_one_name_on_two_servers_have_separate_local_copies(relay, monkeypatch):
    first_bucket = BucketBackend("s3://shop/copies")
    first_bucket.overwrite_file("versions/1/part", b"x")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{relay.upstream}")
    assert first_bucket.fetch_directory("versions/1") != BucketBackend("s3://shop/copies").fetch_directory("versions/1")
