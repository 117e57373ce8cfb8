"""boto3 clients that check, independently of the SDK, what was stored."""

import contextlib

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError


def boto3_client(sandbox, credentials=None):
    credentials = credentials or sandbox.root_credentials
    return boto3.Session().client(
        "s3",
        endpoint_url=sandbox.endpoint,
        region_name="us-east-1",
        aws_access_key_id=credentials.access_key,
        aws_secret_access_key=credentials.secret_key,
        aws_session_token=credentials.session_token,
        verify=str(sandbox.ca_file) if sandbox.ca_file else None,
        config=Config(request_checksum_calculation="when_required", response_checksum_validation="when_required"),
    )


class Witness:
    """One bucket, as boto3 sees it with the root keys."""

    def __init__(self, s3, bucket):
        self.s3, self.bucket = s3, bucket

    def __getattr__(self, operation):
        return lambda **arguments: getattr(self.s3, operation)(Bucket=self.bucket, **arguments)

    def read(self, key, **arguments):
        return self.get_object(Key=key, **arguments)["Body"].read()

    def write(self, key, data=b"x", **arguments):
        return self.put_object(Key=key, Body=data, **arguments)

    def keys(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def free_space(self):
        """Delete the large objects and all unfinished uploads, as far as the bucket exists and allows it."""
        with contextlib.suppress(ClientError):
            for entry in self.list_object_versions().get("Versions", []):
                if entry["Size"] > 100_000:
                    self.delete_object(Key=entry["Key"], VersionId=entry["VersionId"])
            for upload in self.list_multipart_uploads().get("Uploads", []):
                self.abort_multipart_upload(Key=upload["Key"], UploadId=upload["UploadId"])

    def uploads(self):
        keys = []
        for upload in self.list_multipart_uploads().get("Uploads", []):
            # MinIO lists the uploads of all buckets, and Ceph calls one that has just ended a missing key.
            with contextlib.suppress(self.s3.exceptions.NoSuchUpload, self.s3.exceptions.NoSuchKey):
                self.list_parts(Key=upload["Key"], UploadId=upload["UploadId"])
                keys.append(upload["Key"])
        return keys
